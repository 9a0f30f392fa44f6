"""The drop-in switch on an unmodified language model: python -m examples.drop_in

It needs the `models` extra, and downloads the model from Hugging Face.
"""

import argparse
from collections.abc import Sequence

import torch

import triton_ops


def main(command_line: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--layers", type=int, help="keep only this many, to be quick in Triton's interpreter")
    arguments = parser.parse_args(command_line)

    from transformers import AutoModelForCausalLM, AutoTokenizer

    device = "cuda" if torch.cuda.is_available() else "cpu"
    cut = {"num_hidden_layers": arguments.layers} if arguments.layers else {}
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32, **cut).to(device)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    inputs = tokenizer(arguments.prompt, return_tensors="pt").to(device)

    def complete() -> str:
        return tokenizer.decode(model.generate(**inputs, max_new_tokens=3, do_sample=False)[0])

    print(f"PyTorch:    {complete()!r}")
    # These tensors are small, so the default rule would leave every call to PyTorch.
    with triton_ops.enable(everything=True, report=True) as switch:
        print(f"phi_triton: {complete()!r}")
    print(switch.report)


if __name__ == "__main__":
    main()
