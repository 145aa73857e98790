"""Importing a job's code before it is submitted, in a child, so that it leaves no mark on this process."""

from redmr.errors import JobError
from redmr.protocol.child import Bundle, Inspected, Inspection
from redmr.worker.process.child import Child, Died
from redmr.worker.process.fork_server import ForkServer


def inspect(fork_server: ForkServer, code: Bundle) -> Inspected:
    child = Child(fork_server)
    try:
        child.send(Inspection(code))
        while not isinstance(answer := child.receive(1), Inspected):
            pass
    except Died as death:
        raise JobError(f"while importing the job's code, {death}\n{child.stderr.text()}".strip()) from None
    finally:
        child.kill()
    if answer.problem:
        raise JobError(answer.problem)
    return answer
