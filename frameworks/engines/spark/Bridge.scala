package org.apache.spark.scheduler.cluster.tender

import java.io.{BufferedReader, IOException, InputStream, InputStreamReader}
import java.net.UnixDomainSocketAddress
import java.nio.ByteBuffer
import java.nio.channels.SocketChannel
import java.nio.charset.StandardCharsets.UTF_8

import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}
import com.fasterxml.jackson.module.scala.DefaultScalaModule

/** The connection to `tender spark`, which keeps the executors running. docs/frameworks.md describes its lines. */
private[tender] final class Bridge(path: String) {
  private val channel = SocketChannel.open(UnixDomainSocketAddress.of(path))

  // The streams of `Channels` share a lock, so that a reader that waits would hold up every writer.
  private val input = new InputStream {
    override def read(bytes: Array[Byte], offset: Int, length: Int): Int =
      channel.read(ByteBuffer.wrap(bytes, offset, length))

    override def read(): Int = {
      val byte = new Array[Byte](1)
      if (read(byte) < 0) -1 else byte(0) & 0xff
    }
  }
  private val lines = new BufferedReader(new InputStreamReader(input, UTF_8))

  /** Sends a request. If the other end has gone, `receive` will say so. */
  def send(kind: String, fields: (String, Any)*): Unit = synchronized {
    val line = Bridge.json.writeValueAsString(fields.toMap + ("type" -> kind)) + "\n"
    try { val _ = channel.write(UTF_8.encode(line)) }
    catch { case _: IOException => }
  }

  /** Waits for the next report, or gives the reason why there will be no more. */
  def receive(): Either[String, JsonNode] = {
    val line = try Option(lines.readLine()) catch { case _: IOException => None }
    line.map(Bridge.json.readTree(_)).toRight("`tender spark` has ended").flatMap { report =>
      if (report.get("type").asText == "closed") Left(report.get("why").asText) else Right(report)
    }
  }

  def close(): Unit = channel.close()
}

private[tender] object Bridge {
  val json: ObjectMapper = new ObjectMapper().registerModule(DefaultScalaModule)
}
