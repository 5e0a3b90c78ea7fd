#!/bin/sh
# Arguments: the variable that names a task's sandbox, a folder, whether to remove that, and how the paths of
# the tasks' temporary directories and cgroups begin.
variable=$1 folder=$2 removes=$3 temporary=$4
shift 4
read -r _

# Prints the processes of the tasks, and removes the cgroups that have none.
survivors() {
    grep -lszF -e "$variable=$folder/" /proc/[0-9]*/environ | cut -d / -f 3
    for start; do
        find "$start"* -depth -type d -exec sh -c 'rmdir "$1" || cat "$1/cgroup.procs"' sh {} ';'
    done
}

# A killed process takes a moment to leave its cgroup, so one round must follow the last that found any.
for _ in $(seq 100); do
    found=$(survivors "$@")
    for pid in $found; do
        [ "$pid" -gt 1 ] && kill -s KILL -- "-$pid" "$pid"
    done
    [ -z "$found$before" ] && break
    before=$found
    sleep 0.1
done

remove() {
    rm -rf "$@" || { find "$@" -type d -exec chmod u+rwx {} ';' && rm -rf "$@"; }
}

if [ -n "$temporary" ]; then
    remove "$temporary"*
fi
if "$removes"; then
    remove "$folder"
fi
