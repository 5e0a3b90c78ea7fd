"""The script that a worker runs. Any Python can parse it, so that one of the wrong version can say so."""

import os
import sys

if __name__ == "__main__":
    # The sandbox may hold the caller's copies of this package and of cloudpickle.
    sys.path[0] = os.getcwd()
    own = ".".join(map(str, sys.version_info[:2]))
    if own != sys.argv[1]:
        words = [sys.executable, "is Python", own, "on the worker, but the caller has Python", sys.argv[1] + ";"]
        sys.exit(" ".join(words) + " give the Executor a `python` or an `image` of the caller's version")

    from tender import __version__, _worker

    if __version__ != sys.argv[2]:
        sys.exit("tender-cluster is " + __version__ + " on the worker, but the caller has " + sys.argv[2])
    _worker.main()
