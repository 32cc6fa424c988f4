"""How NumPy's arrays, scalars and dtypes cross. NumPy is imported only when one of them does.

No bytes become pointers: frombuffer and make_view refuse a dtype that holds objects.
"""

from typing import Any

from reprise_kinds import CLASSES, KINDS, Kind, Parts, as_bytes, as_text, class_of, define, fields, module


def array_head(value: Any) -> Parts:
    return [value.dtype, value.shape, "F" if value.flags.fnc else "C"]


def make_ndarray(cls: Any, dtype: Any, shape: Any, order: Any) -> Any:
    array = module("numpy").zeros(shape, dtype, order)
    return array if type(array) is cls else array.view(cls)


def array_body(value: Any) -> Parts:
    array = module("numpy").asarray(value)
    content = array.ravel().tolist() if array.dtype.hasobject else [as_text(array.tobytes())]
    return [array.flags.writeable, array.ndim, *array.shape, *content]


def fill_ndarray(value: Any, body: Parts) -> None:
    numpy = module("numpy")
    shape, content = tuple(body[2 : 2 + body[1]]), body[2 + body[1] :]
    if shape != value.shape:
        value.resize(shape, refcheck=numpy.prod(shape) != value.size)
    if value.dtype.hasobject:
        for index, item in zip(numpy.ndindex(shape), content):
            value[index] = item
    elif value.nbytes and value.flags.writeable:
        value[...] = numpy.frombuffer(as_bytes(content[0]), value.dtype).reshape(shape)
    if not body[0]:
        value.flags.writeable = False


def view_head(value: Any) -> Parts:
    offset = value.__array_interface__["data"][0] - value.base.__array_interface__["data"][0]
    return [value.base, value.dtype, value.shape, offset, value.strides]


def make_view(cls: Any, base: Any, dtype: Any, shape: Any, offset: Any, strides: Any) -> Any:
    if type(base) is not cls or base.dtype.hasobject or module("numpy").dtype(dtype).hasobject:
        raise TypeError("a view of objects")
    return cls(shape, dtype, base, offset, strides)


def make_masked(_: Any, data: Any, mask: Any, fill_value: Any) -> Any:
    return module("numpy.ma").array(data, mask=mask, fill_value=fill_value)


def make_scalar(_: Any, dtype: Any, text: str) -> Any:
    return module("numpy").frombuffer(as_bytes(text), dtype)[0] if text else dtype.type()


define("numpy.ndarray numpy.matrix numpy.recarray", array_head, make_ndarray, array_body, fill_ndarray)
define(
    "numpy.dtype",
    lambda v: [module("numpy.lib.format").dtype_to_descr(v)],
    lambda _, description: module("numpy.lib.format").descr_to_dtype(description),
)
define("numpy.generic", lambda v: [v.dtype, as_text(v.tobytes()) if v.dtype.itemsize else ""], make_scalar)
define("numpy.MaskedArray", fields("data mask fill_value"), make_masked)
CLASSES["numpy.view"] = CLASSES["numpy.MaskedArray"] = None
# An array that shares the memory of one that has crossed already.
VIEW = KINDS["numpy.view"] = Kind("numpy.view", view_head, lambda _, *head: make_view(class_of("numpy.ndarray"), *head))
