package org.apache.spark.scheduler.cluster.tender

import org.apache.spark.SparkConf

/** The settings that differ from Spark's own defaults on Tender. The user's always win. */
private[tender] object Defaults {
  private val always = Seq(
    "spark.decommission.enabled" -> "true",
    "spark.storage.decommission.enabled" -> "true",
    "spark.storage.decommission.shuffleBlocks.enabled" -> "true",
    "spark.storage.decommission.rddBlocks.enabled" -> "true",
    // An executor that leaves looks for its peers and its last blocks this often. Spark would take a minute.
    "spark.storage.decommission.replicationReattemptInterval" -> "500ms",
    "spark.storage.cachedPeersTtl" -> "500",
    // A peer that is leaving too refuses a block, which counts as a failure.
    "spark.storage.decommission.maxReplicationFailuresPerBlock" -> "20",
    // A task that looks for a block where it used to be is tried again, at no cost to its stage.
    "spark.stage.ignoreDecommissionFetchFailure" -> "true",
    "spark.scheduler.maxRetainedRemovedDecommissionExecutors" -> "1000",
    "spark.dynamicAllocation.shuffleTracking.enabled" -> "true",
    "spark.dynamicAllocation.shuffleTracking.timeout" -> "60s",
    "spark.dynamicAllocation.executorIdleTimeout" -> "10s")

  def addTo(conf: SparkConf): Unit = {
    always.foreach { case (key, value) => conf.setIfMissing(key, value) }
    // Whoever names a number of executors means it.
    conf.setIfMissing("spark.dynamicAllocation.enabled", (!conf.contains("spark.executor.instances")).toString)
    for (cores <- conf.getOption("spark.cores.max")) {
      val executors = (cores.toInt / conf.getInt("spark.executor.cores", 1)).max(1)
      val isDynamic = conf.getBoolean("spark.dynamicAllocation.enabled", false)
      val key = if (isDynamic) "spark.dynamicAllocation.maxExecutors" else "spark.executor.instances"
      conf.setIfMissing(key, executors.toString)
    }
    // The first executors start while the program is still preparing its first job.
    val first = conf.getInt("spark.executor.instances", 2)
      .max(conf.getInt("spark.dynamicAllocation.minExecutors", 0))
      .min(conf.getInt("spark.dynamicAllocation.maxExecutors", Int.MaxValue))
    val _ = conf.setIfMissing("spark.dynamicAllocation.initialExecutors", first.toString)
  }
}
