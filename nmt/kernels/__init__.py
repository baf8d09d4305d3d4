"""This package holds kernels for one kind of device each. They take arrays and return arrays."""


def refuse_score_bias(bias: object) -> None:
    """Raise in an attention kernel that cannot add a bias, so that training takes another route."""
    if bias is not None:
        raise NotImplementedError("this kernel takes no score bias.")
