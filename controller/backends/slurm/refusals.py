"""What a failed submission means. Any error not known to be a refusal is of unknown outcome."""

import re

from controller.model.queue import Answer, Reply

# sbatch says this when the cluster holds MaxJobCount jobs, and then tries again for two minutes.
QUEUE_IS_FULL = r"sleeping and retrying"

# In order. A submit limit is named on the line before the general words about policy.
_ANSWERS = (
    (r"Submit\w*(Jobs?)?(Limit|PerAccount)|MaxSubmit|Invalid job array specification", Answer.TOO_MANY),
    (
        r"temporarily (unable|unavailable|disabled)|queue is full|\(inactive or drain\)|submissions disabled",
        Answer.DEFERRED,
    ),
    (
        r"Socket timed out|Zero Bytes|Unable to contact|Connection (reset|refused|timed)"
        r"|Communication \w+ failure|Unexpected message",
        Answer.UNKNOWN,
    ),
    (r"uthentication|[Mm]unge|configuration (file|source)|DNS SRV|standby mode|Protocol", Answer.DEFERRED),
    (
        r"[Ii]nvalid|unrecognized option|requires an argument|ambiguous|doesn't allow an argument|not permitted"
        r"|Requested .* (not available|not supported|not usable|unavailable)|can ?not be satisfied|violates"
        r"|More processors requested|[Aa]ccess.*denied|mutually exclusive|No partition specified|Unspecified error"
        r"|exceeds|[Mm]ust (be|specify)|is required|specification required|unsupported|Job dependency problem"
        r"|too long|[Uu]nknown key",
        Answer.REJECTED,
    ),
)


def classify(words: str) -> Reply:
    if re.search(rf"{QUEUE_IS_FULL}|Resource temporarily unavailable|Unable to create job record", words):
        return Reply(Answer.TOO_MANY, message="Slurm is temporarily unable to accept jobs, as it is at MaxJobCount")
    lines = (
        re.sub(r"^sbatch: (error: |fatal: )?(Batch job submission failed: )?|^allocation failure: ", "", line.strip())
        for line in words.splitlines()
    )
    # Slurm often says a thing twice, the second time with less detail.
    said = {" ".join(line.lower().split()[:2]): line for line in reversed(list(lines)) if line and "--help" not in line}
    message = "; ".join(reversed(said.values()))[-600:]
    answer = next((answer for pattern, answer in _ANSWERS if re.search(pattern, words)), None)
    return Reply(answer or Answer.UNKNOWN, message=message or "no reason given", is_strange=answer is None)
