# shellcheck shell=bash
# Starts one of Spark's executors, in its sandbox. The arguments are those that all executors have alike.
export SPARK_HOME=${SPARK_HOME:-/opt/spark}
if [[ ! -x $SPARK_HOME/bin/spark-class ]]; then
    echo "there is no Spark in $SPARK_HOME; set spark.tender.executor.home, or spark.tender.image" >&2
    exit 127
fi
# shellcheck source=/dev/null
source "$SPARK_HOME/bin/load-spark-env.sh"
if ! command -v "${JAVA_HOME:+$JAVA_HOME/bin/}java" > /dev/null; then
    echo "there is no Java; install it on the agents, or set spark.executorEnv.JAVA_HOME or spark.tender.image" >&2
    exit 127
fi

# Spark reads an IPv6 address only in brackets.
host=$TENDER_HOST listen=$TENDER_LISTEN
[[ $host != *:* ]] || host=[$host] listen=[$listen]
export SPARK_LOCAL_IP=$host
export SPARK_EXECUTOR_MEMORY=$TENDER_SPARK_HEAP
export SPARK_EXECUTOR_OPTS=${TENDER_SPARK_OPTIONS//'{{EXECUTOR_ID}}'/$TENDER_WORKER}
if [[ -n $TENDER_SPARK_RESOURCES ]]; then
    printf %s "$TENDER_SPARK_RESOURCES" > resources.json
    set -- "$@" --resourcesFile resources.json
fi
exec "$SPARK_HOME/bin/spark-class" org.apache.spark.executor.CoarseGrainedExecutorBackend \
    --executor-id "$TENDER_WORKER" --hostname "$host" --bind-address "$listen" "$@"
