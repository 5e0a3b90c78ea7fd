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
}
