package org.apache.spark.scheduler.cluster.tender

import org.apache.spark.SparkContext
import org.apache.spark.scheduler._

/** Spark's way in: it finds this class through META-INF/services, and asks whether the master's URL is Tender's. */
private[spark] final class TenderClusterManager extends ExternalClusterManager {
  override def canCreate(masterUrl: String): Boolean = masterUrl.startsWith("spark-tender://")

  override def createTaskScheduler(sc: SparkContext, masterUrl: String): TaskScheduler = {
    Defaults.addTo(sc.conf)
    new TenderTaskScheduler(sc)
  }

  override def createSchedulerBackend(sc: SparkContext, masterUrl: String, tasks: TaskScheduler): SchedulerBackend =
    new TenderBackend(tasks.asInstanceOf[TenderTaskScheduler], sc)

  override def initialize(tasks: TaskScheduler, backend: SchedulerBackend): Unit =
    tasks.asInstanceOf[TenderTaskScheduler].initialize(backend)
}

/** Spark's own task scheduler, from which executors can be withheld. Unlike decommissioning, that can be undone. */
private[tender] final class TenderTaskScheduler(context: SparkContext) extends TaskSchedulerImpl(context) {
  @volatile var withheld = Set.empty[String]

  override def resourceOffers(offers: IndexedSeq[WorkerOffer], isAllFree: Boolean): Seq[Seq[TaskDescription]] =
    super.resourceOffers(offers.filterNot(offer => withheld(offer.executorId)), isAllFree)

  /**
   * Spark takes a decommissioned executor's output for lost if that is still on its host, though another executor there
   * may have it now. So no host is named. Output that has not moved is missed when the stage ends, and computed then.
   */
  override def createTaskSetManager(taskSet: TaskSet, maxFailures: Int): TaskSetManager =
    new TaskSetManager(this, taskSet, maxFailures, healthTrackerOpt) {
      override def executorLost(executor: String, host: String, reason: ExecutorLossReason): Unit =
        super.executorLost(executor, if (reason.isInstanceOf[ExecutorDecommission]) "" else host, reason)
    }
}
