"""Private: turns a fault into a bug report with standalone reproducers. docs/reports.md is the user's side.

An exact case with few elements and no history gets a short program, which lists its data and the expected
values (`listed.py`). Any other gets one that makes its data, computes a reference and applies the campaign's
bound (`generated.py`). That code lies in `embedded/`, from where it is copied, and the tests hold it to the
oracle. The skeletons in `templates/` hold the guards, the launches and listed data.

A long reference is computed only for a sample of the elements, which starts at one that was seen to be wrong.
Unwritten elements and stray writes are sought everywhere. A program demands that NaN is kept, or the same
bits each time, only where its plan promises that. An alarm ends a hang at the campaign's own limit. A case of
a history that names no plan runs on the fault's plan only. A built program whose shared library has since
gone never starts: the system's loader exits with 127.

The control is the nearest passing case on the same engine, or else the same case on another plan. For a fault
with a history, it is the same case without that history.

A framework often passes the smallest case, so it gets the cases that first failed, and then fresh ones from
the region. One is kept if both the framework and one of the fault's engines fail it, and the plain script
then fails too and passes its control. For a fault of oneDNN, that tests the copy of oneDNN inside PyTorch. A
script for a crash on the CPU repeats its call, and dies of the signal without a `FAIL:` line.
"""
