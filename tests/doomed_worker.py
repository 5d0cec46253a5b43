"""A worker that signals itself, or whose thread hangs, at one step of a commit that carries a checkpoint.

usage: doomed_worker.py SIGKILL|SIGSTOP|hang STEP
"""

import signal
import sys
import threading

STEPS = ("amid the chunks", "after the chunks", "after the outputs", "after the offset", "after the commit")


def sabotage(fate, chosen_step):
    from driftwell.pipeline.kafka import sink
    from driftwell.pipeline.partition import PartitionWriter

    armed, done = set(), threading.Event()  # the transactional ids that are in such a commit
    commit, log = PartitionWriter.commit, PartitionWriter._log

    def reach(step, name):
        if step == chosen_step and name in armed and not done.is_set():
            done.set()
            print("Doomed", step, flush=True)
            threading.Event().wait() if fate == "hang" else signal.pthread_kill(
                threading.get_ident(), signal.Signals[fate]
            )

    class Producer(sink.Producer):
        def __init__(self, config):
            super().__init__(config)
            self.name = config["transactional.id"]

        def begin_transaction(self):
            reach("after the chunks", self.name)
            super().begin_transaction()

        def send_offsets_to_transaction(self, *arguments):
            reach("after the outputs", self.name)
            super().send_offsets_to_transaction(*arguments)
            reach("after the offset", self.name)

        def commit_transaction(self, *arguments):
            super().commit_transaction(*arguments)
            reach("after the commit", self.name)

    def armed_commit(self, offset, digest, answers=(), checkpoint=None):
        (armed.add if answers and checkpoint and checkpoint.deletions else armed.discard)(self.sink.name)
        commit(self, offset, digest, answers, checkpoint)

    def halting_log(self, chunks):
        log(self, chunks[: len(chunks) // 2])
        self._changelog.flush(30)
        reach("amid the chunks", self.sink.name)
        log(self, chunks[len(chunks) // 2 :])

    sink.Producer, PartitionWriter.commit, PartitionWriter._log = Producer, armed_commit, halting_log


if __name__ == "__main__":
    from driftwell.pipeline.cli.main import main

    sabotage(sys.argv[1], sys.argv[2])
    sys.argv[1:] = ["worker"]
    main()
