import pytest

from dorb_fairseq.errors import DorbError
from dorb_fairseq.user_code import load_object

CODE = 'def name():\r\n    return "café"\r\n'


def test_code_saved_on_windows_loads_if_it_is_utf_8(tmp_path):
    (tmp_path / "a.py").write_bytes(CODE.encode("utf-8-sig"))
    assert load_object(str(tmp_path / "a.py"), "name")() == "café"
    (tmp_path / "b.py").write_bytes(CODE.encode("cp1252"))
    with pytest.raises(DorbError, match=r"b\.py, line 2.*saved as UTF-8"):
        load_object(str(tmp_path / "b.py"), "name")
