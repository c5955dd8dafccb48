# GRPO teaches a 135M model to use a calculator, on a laptop.
# In this folder: python calculator.py && verlc train recipe.yaml
recipe_format: 1
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 8, alpha: 16}
data:
  train: [train.jsonl]
  max_prompt_tokens: 96
validation:
  data: [test.jsonl]
  before_training: true
episodes:
  functions: [calculator.py:calc]
  max_assistant_turns: 2
  # A call is `calc(47 * 83)`, because this model is too small to write one as JSON.
  format:
    open: calc(
    close: )
    transform:
      function: {name: calc, arguments: {expression: "{content}"}}
reward:
  function: calculator.py:compute_score
sampling:
  samples_per_prompt: 8
  max_response_tokens: 32
optimizer:
  lr: 0.001
schedule:
  prompts_per_iteration: 3
  prompts_per_update: 3
  max_iterations: 5
