"""What the user chooses about an export."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Options:
    task: str | None = None  # One of tasks.TASKS. By default the model's files say.
    device: str = "cpu"
    cpu: Literal["x86-64-v3"] | None = None  # By default this machine's kind.
    dtype: str | None = None  # By default the fastest that gives the library's answers.
    int8: bool = False
    max_loss: float | None = None  # By default the export helper's.
    max_length: int | None = None  # In tokens. By default the model's own.
    trust_remote_code: bool = False

    @property
    def precision(self) -> Literal["int8", "bfloat16"] | None:
        """What the export helper lowers a model to that is loaded in float32."""
        if self.int8:
            return "int8"
        return "bfloat16" if (self.device, self.dtype) == ("cpu", "bfloat16") else None

    @property
    def loaded_in(self) -> str:
        """The dtype that the model's library is asked for."""
        return "float32" if self.precision else self.dtype or "float32"

    @property
    def compiled_in(self) -> str:
        return self.precision or self.loaded_in
