"""recall-pipeline verify"""

from argparse import Namespace

from recall_pipeline.errors import BrokenLedger, InputError
from recall_pipeline.forward.ledger import Ledger, checked_seal
from recall_pipeline.locations import out_path
from recall_pipeline.store import Store
from recall_pipeline.text import printable


def _findings(store: Store, seal: str | None) -> tuple[bool, str]:
    """Return whether the ledger is whole, and the sentences that say so."""
    try:
        ledger = Ledger.of(store)
    except BrokenLedger as error:
        return False, str(error)
    if not ledger.length:
        return False, f"There is no ledger at {ledger.path}, or it is empty. `forecast` writes one; check --out."
    times = ledger.columns(["answered_at"])["answered_at"]
    whole = f"The ledger is whole: {ledger.length:,} lines, from {times.iloc[0]} to {times.iloc[-1]} UTC."
    if seal is None:
        return True, f"{whole}\nSeal: {ledger.seal}\nOnly --seal can show that it was not rewritten or cut short."
    try:
        lines = ledger.require_seal(seal)
    except InputError as error:
        return False, str(error)
    covered = f"That seal covers its first {lines:,} lines, up to {times[lines - 1]} UTC."
    return True, f"{whole}\n{covered}\nSeal: {ledger.seal}"


def main(options: Namespace) -> int:
    seal = None if options.seal is None else checked_seal(options.seal)
    is_whole, findings = _findings(Store.at(out_path(options.out)), seal)
    print(printable(findings, keep_lines=True))
    return 0 if is_whole else 1
