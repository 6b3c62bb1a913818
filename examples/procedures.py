"""Define two procedures for a support desk, and give them to an agent as tools.

python examples/procedures.py "Order A-17 came broken. I paid $42 nine days ago."
cowo procedure list examples/procedures.py
cowo mcp examples/procedures.py
"""

import sys
from typing import Literal

from pydantic import BaseModel, Field

import cowo


class Claim(BaseModel):
    order: str
    dollars: float = Field(gt=0)
    days_since_delivery: int = Field(ge=0)
    reason: str


class Ruling(BaseModel):
    outcome: Literal["refund", "refuse", "escalate"]
    why: str


refund = cowo.procedure(
    "refund",
    steps=[
        "Check that the claim was made within 30 days of delivery.",
        "Decide whether the reason is a fault of ours: damage, a defect or a wrong item.",
        "Refuse if either check failed. Otherwise refund, or escalate above $500.",
    ],
    description="Rule on a customer's claim for a refund.",
    input=Claim,
    output=Ruling,
    lean=True,
)

triage = cowo.procedure(
    "triage",
    steps=[
        "Say what the customer wants.",
        "Decide which team should answer: billing, shipping or product.",
    ],
    description="Choose the team for a message that is not about a refund.",
    single_turn=True,
    lean=True,
)


async def answer(message: str) -> str:
    prompt = f"Use your tools to settle this customer's message, then draft a reply:\n\n{message}"
    return await cowo.agent(prompt, label="support desk", tools=[refund, triage], lean=True)


if __name__ == "__main__":
    print(cowo.run(answer(" ".join(sys.argv[1:]) or sys.exit(__doc__))))
