"""What the user chooses about an export."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Options:
    task: str | None = None  # One of tasks.TASKS. By default the model's files say.
    device: str = "cpu"
    dtype: str = "float32"
    max_length: int | None = None  # In tokens. By default the model's own.
    trust_remote_code: bool = False
