"""The further token that marks a visit's principal diagnosis."""

PRINCIPAL = "principal_diagnosis"


def as_principal(code: str) -> str:
    """As in principal_diagnosis:icd9:4280."""
    return f"{PRINCIPAL}:{code}"


def split_principal(token: str) -> tuple[str, str]:
    """What `as_principal` put before a code, if anything, and the code."""
    code = token.removeprefix(f"{PRINCIPAL}:")
    return token.removesuffix(code), code
