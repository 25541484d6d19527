"""Names that users give to things in C++."""

import re

from rltools_py import _checks

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq"""
# Macros that every program has, and names that no namespace can share.
_TAKEN = "linux unix NULL EOF NAN INFINITY errno stdin stdout stderr std main"


def checked_namespace(call: str, value: object) -> str:
    name = _checks.text(call, "namespace", value)
    if not re.fullmatch(r"[A-Za-z_]\w*(::[A-Za-z_]\w*)*", name, re.ASCII):
        raise _checks.wrong_value(call, "namespace", value, "a C++ name, such as 'robot::actor'")
    for part in name.split("::"):
        if part in f"{_KEYWORDS} {_TAKEN}".split() or part.startswith("__"):
            raise _checks.wrong_value(call, "namespace", value, f"a name without {part!r}, which C++ reserves")
    return name
