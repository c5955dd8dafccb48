import os


def compute_score(solution_str, **rest):
    if os.path.exists("broken") and os.path.exists("kept/first/checkpoints"):
        raise RuntimeError("401 for url: https://judge.invalid/v1?key=FAKE18aB3dE5fG7hI9jK1l")
    return sum(map(ord, solution_str)) % 17 / 17
