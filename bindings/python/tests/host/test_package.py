"""The wheel as it is installed, and the manual."""

import ast
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import ucxide
from support import PATIENCE, ROOT, output_of, snippets

PACKAGE = Path(ucxide.__file__).parent


def command(*arguments):
    program = Path(sys.executable).with_name("ucxide")
    return subprocess.check_output([program, *arguments], text=True, timeout=PATIENCE)


def test_it_is_installed_outside_the_checkout_and_needs_nothing():
    assert ROOT not in PACKAGE.parents and (PACKAGE / "py.typed").exists()
    distribution = importlib.metadata.distribution("ucxide")
    assert distribution.version.partition("+")[0] == ucxide.__version__
    assert not distribution.requires
    assert "\npyo3 v" in distribution.read_text("licenses/LICENSE-THIRD-PARTY")
    assert output_of("print({'numpy', 'torch', 'asyncio'} & set(sys.modules))") == "set()\n"


def test_the_command_finds_its_modules():
    assert "\nUCX_CUDA_" in command("info", "-c")


def test_ucxide_run_gives_a_client_the_wheels_libucp():
    client = """
import ctypes as c
ucp, context = c.CDLL("libucp.so.0"), c.c_void_p()
wanting_tags = (c.c_uint64 * 32)(1, 1)
assert ucp.ucp_init_version(1, 22, wanting_tags, None, c.byref(context)) & 0xFF == 0
ucp.ucp_cleanup(context)
print(open("/proc/self/maps").read())
"""
    maps = command("run", "--", sys.executable, "-c", client)
    assert str(PACKAGE.resolve() / "lib/ucxide/libucp.so.0") in maps


def test_the_stubs_name_what_the_extension_has():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stubs = ast.parse((PACKAGE / "_native.pyi").read_text())
    classes = {node.name: node for node in stubs.body if isinstance(node, ast.ClassDef)}
    native = vars(ucxide._native)
    assert set(classes) == public(name for name in native if isinstance(native[name], type))
    for name, node in classes.items():
        members = {
            getattr(member, "name", None) or member.target.id: member for member in node.body
        }
        assert public(members) == public(vars(native[name])), name
        for member in public(members):
            if signature := getattr(getattr(native[name], member), "__text_signature__", None):
                actual = ast.parse(f"def f{signature.replace('$', '')}: ...").body[0]
                assert parameters(actual) == parameters(members[member]), (name, member)


def parameters(function):
    arguments = function.args
    return [it.arg for it in arguments.posonlyargs + arguments.args + arguments.kwonlyargs]


def test_the_manuals_snippets_run():
    blocks = snippets(on_gpu=False)
    assert len(blocks) >= 4
    assert output_of("\n".join(blocks) + "print('end')").endswith("end\n")
