"""From a raw table, with text, dates and empty cells, to a file that answers JSON records."""

import datetime
import json
import random
import tempfile
from pathlib import Path

import xpml

RISKS = {"monthly": 1.5, "Monthly ": 1.5, "one year": -0.5, "two years": -2.0}


def customer(number):
    """One made-up row, as a CSV reader gives it; and whether that customer left."""
    contract, tenure = random.choice(list(RISKS)), random.randint(1, 72)
    record = {
        "id": f"C-{number:05}",
        "contract": contract,
        "tenure": "" if random.random() < 0.05 else str(tenure),
        "last_call": str(datetime.date(2024, 1, 1) + datetime.timedelta(random.randrange(90))),
    }
    return record, "leaves" if RISKS[contract] - tenure / 25 + random.gauss() > 0 else "stays"


random.seed(0)
customers, outcomes = map(list, zip(*map(customer, range(4000)), strict=True))
model = xpml.Pipeline([xpml.TableEncoder(), xpml.LogisticRegression(l2="auto")])
model.fit(customers[:3000], outcomes[:3000])
print(model[0])
print(f"held-out accuracy: {model.score(customers[3000:], outcomes[3000:]):.0%}")

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "churn.npz"))
    served = xpml.load(Path(folder, "churn.npz"))
request = '{"contract": "MONTHLY", "tenure": 3, "last_call": null}'
print(f"a new monthly customer {served.predict(json.loads(request))[0]}")
