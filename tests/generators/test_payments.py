import pandas as pd

from driftwell.generators.synthetic.payments import payments, write_payments


def test_payments_are_seeded_and_their_rare_frauds_are_reported_within_a_week(tmp_path):
    write_payments(tmp_path / "payments.csv.gz")
    rows = pd.read_csv(tmp_path / "payments.csv.gz", parse_dates=["time", "reported_at"])
    frauds = rows[rows.label == "fraud"]
    assert rows.time.is_monotonic_increasing and rows.id.is_unique
    assert 0.01 < len(frauds) / len(rows) < 0.025
    assert rows.reported_at.count() == len(frauds)
    assert (frauds.reported_at - frauds.time).dt.days.between(1, 6).all()
    assert rows.amount.tolist() == payments(1)["amount"].to_pylist() != payments(2)["amount"].to_pylist()
