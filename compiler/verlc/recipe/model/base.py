"""What every section of a recipe is made of."""

from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import PydanticKnownError

from verlc.recipe.references import REFERENCE, is_reference

Count = Annotated[int, Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Reference = Annotated[str, Field(pattern=f"^{REFERENCE}$")]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def choice_or_reference(cls, name: str, value: Any) -> Any:
        """For a field that takes either, so that a wrong value gives one error and not one for each."""
        if not is_reference(value) and value not in get_args(get_args(cls.model_fields[name].annotation)[0]):
            raise PydanticKnownError("literal_error", {"expected": "a built-in name or FILE.py:NAME"})
        return value

    def check_config(self, name: str) -> None:
        if vars(self)["config"] and not is_reference(getattr(self, name)):
            raise ValueError(f"only your own code reads `config`, so remove it, or set `{name}` to FILE.py:NAME")
