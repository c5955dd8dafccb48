"""A reward model: a sequence classifier that reads the whole conversation."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from verlc.core.errors import VerlcError
from verlc.recipe.model import Model, RewardModel
from verlc_runtime.failures import explained
from verlc_runtime.models.sources import fetching, identify, load_tokenizer, locate, with_exact_attention
from verlc_runtime.rewards.scorer import Response, Score


class Classifier:
    """It waits in the host's memory between batches."""

    def __init__(self, spec: RewardModel, device: str, dtype: torch.dtype) -> None:
        self._name, self._device = spec.path, device
        self._tokenizer = load_tokenizer(Model(path=spec.path, trust_remote_code=spec.trust_remote_code), None)
        with fetching("the reward model", spec.path):
            source, options = locate(spec.path), {"trust_remote_code": spec.trust_remote_code}
            config = with_exact_attention(transformers.AutoConfig.from_pretrained(source, **options))
            loaded: Any = transformers.AutoModelForSequenceClassification.from_pretrained(
                source, config=config, dtype=dtype, output_loading_info=True, **options
            )
        self._model, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise VerlcError(
                f"{spec.path} is not a trained classifier: it lacks `{missing[0]}`", "set `reward.model.path` to one"
            )
        self.identity = identify(spec.path)

    @torch.no_grad()
    def score(self, responses: Sequence[Response]) -> list[Score]:
        self._model.to(self._device)
        try:
            return [Score(self._output(response), {}) for response in responses]
        finally:
            self._model.to("cpu")
            torch.cuda.empty_cache()

    def _output(self, response: Response) -> float:
        conversation = [*response.example.messages, {"role": "assistant", "content": response.text}]
        with explained(f"{self._name} fails on {response}", "check its chat template and its context length"):
            inputs = self._tokenizer.apply_chat_template(conversation, return_dict=True, return_tensors="pt")
            output = float(self._model(**inputs.to(self._device)).logits[0, -1])
        if not math.isfinite(output):
            raise VerlcError(f"{self._name} gave {output} for {response}", "check the reward model's weights")
        return output
