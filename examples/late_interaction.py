"""Late-interaction (MaxSim) retrieval, trained in bfloat16: python -m examples.late_interaction

Stock `torch.compile` takes the maximum of float32 scores, then looks for it among rounded ones in the backward pass.
It finds no match and divides by zero. The model is the same for every row printed; only the backend differs.
"""

import torch
from torch import Tensor

import triton_ops  # noqa: F401  (a checkout has no entry point for the backend)

PAIRS, QUERY_TOKENS, DOCUMENT_TOKENS, WIDTH = 8, 4, 12, 16
TEMPERATURE = 0.7
STEPS = 6


def contrastive_loss(projection: Tensor, queries: Tensor, documents: Tensor) -> Tensor:
    """Each query token scores a document by its best match there. Query i belongs to document i."""
    similarity = torch.einsum("qtw,dsw->qdts", queries @ projection, documents @ projection) / TEMPERATURE
    scores = similarity.amax(3).sum(2)
    return -scores.float().log_softmax(1).diagonal().mean()


def train(backend: str | None) -> list[float]:
    """The loss at each step."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    documents = torch.randn(PAIRS, DOCUMENT_TOKENS, WIDTH)
    queries = documents[:, :QUERY_TOKENS] + torch.randn(PAIRS, QUERY_TOKENS, WIDTH)
    projection = torch.randn(WIDTH, WIDTH) / (2 * WIDTH)
    projection, queries, documents = (x.to(device, torch.bfloat16) for x in (projection, queries, documents))

    loss_of = torch.compile(contrastive_loss, backend=backend) if backend else contrastive_loss
    optimizer = torch.optim.SGD([projection.requires_grad_()], lr=0.05)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(projection, queries, documents)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    print(f"{'backend':<12}loss at each step")
    for backend in (None, "inductor", "phi_triton"):
        print(f"{backend or 'eager':<12}" + "  ".join(f"{loss:5.3f}" for loss in train(backend)))


if __name__ == "__main__":
    main()
