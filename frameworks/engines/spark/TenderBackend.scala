package org.apache.spark.scheduler.cluster.tender

import java.util.concurrent.{RejectedExecutionException, TimeUnit}

import scala.annotation.tailrec
import scala.collection.mutable
import scala.concurrent.Future
import scala.concurrent.duration._

import com.fasterxml.jackson.databind.JsonNode

import org.apache.spark.{SparkContext, SparkException}
import org.apache.spark.resource.ResourceProfile
import org.apache.spark.rpc.RpcAddress
import org.apache.spark.scheduler.{ExecutorDecommissionInfo, ExecutorProcessLost}
import org.apache.spark.scheduler.cluster.{CoarseGrainedSchedulerBackend, SchedulerBackendUtils}
import org.apache.spark.util.{ThreadUtils, Utils}

/**
 * Keeps Spark's executors as the workers of a group on Tender. An executor's id is its worker's number.
 *
 * Its state belongs to one thread, which hears the bridge's reports, and at each step looks at what Spark is doing.
 */
private[tender] final class TenderBackend(tasks: TenderTaskScheduler, sc: SparkContext)
  extends CoarseGrainedSchedulerBackend(tasks, sc.env.rpcEnv) {
  import TenderBackend._

  private val bridge = new Bridge(conf.get("spark.tender.bridge", sys.env.getOrElse("TENDER_SPARK_BRIDGE",
    throw new SparkException("start Spark with `tender spark` or tender.spark.session()"))))
  private val thread = ThreadUtils.newDaemonSingleThreadScheduledExecutor("tender")
  @volatile private var frameworkId = ""
  @volatile private var wanted = 0
  @volatile private var isStopping = false

  private val executors = mutable.Map.empty[String, Executor]
  private val retirements = new Retirements
  /** The jobs that were cancelled when the group gave up. Any other makes it try again. */
  private var cancelledJobs = Option.empty[Set[Int]]

  override def applicationId(): String = frameworkId

  override def start(): Unit = {
    super.start()
    bridge.send("open", "name" -> sc.appName, "pool" -> conf.getOption("spark.tender.pool"),
      "priority" -> conf.getOption("spark.tender.priority"))
    frameworkId = bridge.receive().fold(why => throw new SparkException(why), _.get("framework").asText)
    bridge.send("define", new ExecutorSpec(sc, frameworkId).fields: _*)
    sc.uiWebUrl.foreach(url => bridge.send("publish", "facts" -> Map("link" -> url)))
    want(SchedulerBackendUtils.getInitialTargetExecutorNumber(conf))

    thread.scheduleWithFixedDelay(() => Utils.tryLogNonFatalError(step()), 0, StepTime.toMillis, TimeUnit.MILLISECONDS)
    val listener = new Thread(() => listen(), "tender-reports")
    listener.setDaemon(true)
    listener.start()
  }

  override def stop(): Unit = stop(0)

  override def stop(exitCode: Int): Unit = {
    isStopping = true
    thread.shutdown()
    // First of all, so that the executors' ends are not taken for losses.
    bridge.send("end", "status" -> (if (exitCode == 0) 0 else (exitCode & 0xff).max(1)))
    try super.stop()
    finally bridge.close()
  }

  override protected def doRequestTotalExecutors(totals: Map[ResourceProfile, Int]): Future[Boolean] = {
    // Spark allows other profiles than the default one only on its own cluster managers.
    want(totals.values.sum)
    Future.successful(true)
  }

  override protected def doKillExecutors(ids: Seq[String]): Future[Boolean] = {
    ids.foreach(release(_, Some(Duration.Zero)))
    Future.successful(true)
  }

  override def decommissionExecutors(
      notices: Array[(String, ExecutorDecommissionInfo)],
      adjustsTarget: Boolean,
      isByExecutor: Boolean): Seq[String] = {
    val ids = super.decommissionExecutors(notices, adjustsTarget, isByExecutor)
    ids.foreach(release(_, None))
    ids
  }

  /** Spark blames the tasks of an executor that hangs up. Here that waits until Tender has said whose fault it was. */
  override protected def createDriverEndpoint(): DriverEndpoint = new DriverEndpoint {
    override def onDisconnected(address: RpcAddress): Unit = addressToExecutorId.get(address) match {
      case Some(id) if isExecutorActive(id) && disableExecutor(id) =>
        onThread(executors.get(id).foreach(_.silentUntil = Some(ExplanationTimeout.fromNow)))
      case _ => super.onDisconnected(address)
    }
  }

  private def want(workers: Int): Unit = {
    wanted = workers
    bridge.send("want", "workers" -> workers)
  }

  private def release(id: String, patience: Option[FiniteDuration]): Unit =
    bridge.send("release", "worker" -> id.toLong, "seconds" -> patience.map(_.toSeconds))

  /** Runs something on the backend's thread, unless that has stopped. */
  private def onThread(work: => Unit): Unit =
    try thread.execute(() => Utils.tryLogNonFatalError(work))
    catch { case _: RejectedExecutionException => }

  @tailrec private def listen(): Unit = bridge.receive() match {
    case Right(report) =>
      onThread(hear(report))
      listen()
    case Left(why) if !isStopping =>
      logError(s"The application has lost its cluster: $why")
      onThread {
        cancelJobs(why)
        sc.stopInNewThread()
      }
    case Left(_) =>
  }

  private def hear(report: JsonNode): Unit = {
    val id = report.path("worker").asText
    val why = report.path("why").asText
    report.get("type").asText match {
      case "launched" => executors(id) = new Executor
      case "retire" if !getExecutorIds().contains(id) => release(id, Some(Duration.Zero))
      case "retire" => retirements.add(id, Some(report.get("seconds")).filter(_.isNumber).map(_.asDouble))
      case "spared" => retirements.remove(id)
      case "ended" =>
        executors -= id
        retirements.remove(id)
        if (getExecutorIds().contains(id)) {
          removeExecutor(id, ExecutorProcessLost(why, None, report.get("is_own_fault").asBoolean))
        }
      case "note" => logWarning(report.get("text").asText)
      case "no_agent_fits" => cancelJobs(s"$why. $SizeAdvice")
      case "cannot_start" => cancelJobs(why)
      case _ =>
    }
  }

  private def cancelJobs(why: String): Unit = {
    val jobs = sc.statusTracker.getActiveJobIds().toSet
    jobs.foreach(sc.cancelJob(_, s"by Tender: $why"))
    cancelledJobs = Some(jobs)
  }

  private def step(): Unit = {
    val jobs = sc.statusTracker.getActiveJobIds().toSet
    if (cancelledJobs.exists(!jobs.subsetOf(_))) {
      cancelledJobs = None
      want(wanted)
    }

    val registered = getExecutorIds().toSet
    val running = tasks.runningTasksByExecutors.withDefaultValue(0)
    // While a job runs, even an idle executor may hold what it needs.
    for ((id, executor) <- executors) follow(id, executor, registered(id), running(id) + jobs.size.min(1))

    val active = registered.filter(isExecutorActive)
    val Retirements.Step(withheld, due) = retirements.step(active, active.filter(running(_) > 0), jobs.nonEmpty)
    tasks.withheld = withheld
    if (due.nonEmpty) {
      val _ = decommissionExecutors(due.toArray.map(_ -> ExecutorDecommissionInfo("Tender is reclaiming this executor")), false, false)
    }
  }

  /** Tells the group what has become of an executor since the last step. */
  private def follow(id: String, executor: Executor, isRegistered: Boolean, load: Int): Unit = {
    if (isRegistered && !executor.load.contains(load)) {
      bridge.send("load", "worker" -> id.toLong, "load" -> load)
      if (executor.load.isEmpty) bridge.send("ready", "worker" -> id.toLong)
    }
    if (!isRegistered && executor.load.nonEmpty) release(id, Some(ExitPatience))
    executor.load = Some(load).filter(_ => isRegistered)
    if (executor.silentUntil.exists(_.isOverdue())) {
      executor.silentUntil = None
      removeExecutor(id, ExecutorProcessLost("its connection has broken", None, false))
    }
  }
}

private object TenderBackend {
  private val StepTime = 200.millis
  /** How long an executor that Spark has done with has to exit by itself. */
  private val ExitPatience = 5.seconds
  /** How long Tender has to say why an executor has hung up. */
  private val ExplanationTimeout = 10.seconds
  private val SizeAdvice =
    "An executor holds its heap, its overhead and its Python workers; lower spark.executor.memory or spark.executor.cores"

  /** An executor whose end Tender has not reported. */
  private final class Executor {
    /** What the group was last told, while the executor is registered with Spark. */
    var load = Option.empty[Int]
    var silentUntil = Option.empty[Deadline]
  }
}
