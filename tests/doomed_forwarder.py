"""`driftwell forward` that is killed in its second transaction with records, when all but the commit is done."""

import signal

from driftwell.pipeline.cli.main import main
from driftwell.pipeline.forwarding import sources
from driftwell.pipeline.kafka import reading, sink


class Producer(sink.Producer):
    produced = committed = 0

    def produce(self, *arguments):
        self.produced += 1
        super().produce(*arguments)

    def commit_transaction(self, *arguments):
        if self.produced > self.committed > 0:
            signal.raise_signal(signal.SIGKILL)
        super().commit_transaction(*arguments)
        self.committed = self.produced


if __name__ == "__main__":
    sink.Producer = Producer
    sources._MOST_WAITING_RECORDS = reading._BATCH_RECORDS = 5000  # so that no transaction takes everything
    main()
