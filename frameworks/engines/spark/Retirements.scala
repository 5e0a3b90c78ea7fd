package org.apache.spark.scheduler.cluster.tender

import scala.concurrent.duration._

/**
 * When to decommission the executors that Tender wants back. It has no IO, and is for one thread.
 *
 * Spark loses a task's output if that moves before the driver has heard of the task's end, and all of an executor's
 * blocks if there is no peer to take them. So an executor first gets no more tasks, and goes once it has been idle for
 * a whole step and another stays.
 */
private[tender] final class Retirements {
  /** For each executor, the time from which moving its blocks matters more than finishing its tasks. */
  private var urgentAt = Map.empty[String, Option[Deadline]]
  private var wereIdle = Set.empty[String]

  /** Notes that an executor is to go, and the seconds until it is killed, if it is. */
  def add(executor: String, seconds: Option[Double]): Unit =
    urgentAt += executor -> seconds.map(left => (left / 2).seconds.fromNow)

  def remove(executor: String): Unit = urgentAt -= executor

  /** Takes one step, given the executors that are in use and those of them that run tasks. */
  def step(active: Set[String], busy: Set[String], hasJobs: Boolean): Retirements.Step = {
    val leaving = active.filter(urgentAt.contains)
    val hasPeer = leaving != active
    // Without a peer the work goes on, so that it has every chance to end before its executors do.
    val withheld = if (hasPeer) leaving else Set.empty[String]
    val idle = (if (hasPeer || !hasJobs) leaving else withheld) -- busy
    val due = leaving.filter { executor =>
      val isSettled = idle(executor) && wereIdle(executor)
      if (hasPeer) isSettled || urgentAt(executor).exists(_.isOverdue())
      else isSettled && urgentAt(executor).forall(_.isOverdue())
    }
    wereIdle = idle
    Retirements.Step(withheld, due)
  }
}

private[tender] object Retirements {
  /** The executors that are to get no more tasks, and those that are to be decommissioned now. */
  final case class Step(withheld: Set[String], due: Set[String])
}
