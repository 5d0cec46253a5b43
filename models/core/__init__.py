"""What all learners share.

It offers `Learner`, the base class; `batch`, the rows that go in; `snapshot`, the stored format; and `jit`.
"""
