"""What a reload keeps, replaces and retires."""

import sys

import pytest

from toolfleet import testing
from toolfleet.errors import UsageError
from toolfleet.tools.loading import load_app
from toolfleet.worker.app.reloading import Reloader


def tool(name, says, options=""):
    return f"\n@tools.tool(effect='read', {options})\ndef {name}():\n    return {says}\n"


SHARED = "from box import tools\n"


def follow(app="shop:tools"):
    return Reloader(app, load_app(app))


def reload(reloader):
    assert [reloader.due(), reloader.due()] == [False, True]
    with reloader.attempt():
        pass
    assert [reloader.due() for _ in range(3)] == [False] * 3


async def says(reloader, name, **options):
    reply = await testing.run(reloader.toolbox, name, **options)
    return reply.error or reply.content


@pytest.fixture
def shop(write):
    write("box.py", "tools = Toolbox()")
    write("mail.py", SHARED + "import words" + tool("send", "words.HELLO") + tool("draft", 1))
    write("words.py", "HELLO = 'one'")
    write("stock.py", SHARED + "seen = []" + tool("count", "seen.append(1) or len(seen)"))
    write("shop.py", SHARED + "import mail, stock")
    return follow()


async def test_a_module_owns_its_tools_and_others_keep_their_state(shop, write):
    assert await says(shop, "count") == 1
    write("mail.py", SHARED + tool("send", 2) + tool("fresh", 3))
    reload(shop)
    assert [await says(shop, name) for name in ("send", "fresh", "draft", "count")] == [2, 3, "unknown_tool", 2]


async def test_an_edit_of_the_same_size_to_a_helper_reaches_its_importers(shop, write):
    old = shop.toolbox.registry.candidates("send")[0]
    write("words.py", "HELLO = 'two'")
    reload(shop)
    assert (await says(shop, "send"), old.handler.call(None, {})) == ("two", "one")


async def test_a_module_that_is_no_longer_imported_loses_its_tools(shop, write):
    write("shop.py", SHARED + "import stock")
    reload(shop)
    assert shop.toolbox.names() == ["count"]
    write("shop.py", SHARED + "import stock, mail")
    reload(shop)
    assert await says(shop, "send") == "one"


@pytest.mark.parametrize("fault", ["def (", "1 / 0", "raise SystemExit", "import absent", tool("toolfleet_x", 1)])
async def test_a_broken_edit_changes_nothing_and_the_next_is_taken(shop, write, fault):
    before, modules = shop.toolbox.registry.tools(), sys.modules.copy()
    write("mail.py", SHARED + tool("send", 2) + tool("half", 2) + fault)
    with pytest.raises(UsageError, match=r"mail\.py, line \d"):
        reload(shop)
    assert shop.toolbox.registry.tools() == before == sys.modules["box"].tools.registry.tools()
    assert all(sys.modules[name] is modules[name] for name in ("shop", "mail", "box"))
    assert [shop.due() for _ in range(3)] == [False] * 3
    write("mail.py", SHARED + tool("send", 3))
    reload(shop)
    assert (shop.toolbox.names(), await says(shop, "send")) == (["count", "send"], 3)


async def test_creating_the_missing_module_mends_the_edit(shop, write):
    write("mail.py", SHARED + "import absent" + tool("send", "absent.X"))
    with pytest.raises(UsageError):
        reload(shop)
    shop.due(), shop.due()
    write("absent.py", "X = 5")
    reload(shop)
    assert await says(shop, "send") == 5


async def test_saving_the_default_does_not_put_it_ahead_of_a_scope(write):
    write("box.py", "tools = Toolbox()")
    write("usual.py", SHARED + tool("t", 1))
    write("acme.py", SHARED + tool("t", 9, "scope='acme', available=lambda ctx: ctx.tenant == 'acme'"))
    write("shop.py", SHARED + "import usual, acme")
    shop = follow()
    write("usual.py", SHARED + tool("t", 2))
    reload(shop)
    assert (await says(shop, "t"), await says(shop, "t", tenant="acme")) == (2, 9)


async def test_packages_included_toolboxes_and_plugins_found_by_name(write, tmp_path):
    main = "from . import bills\ntools = Toolbox()\ntools.include(bills.tools, prefix='b_')\n"
    write("pkg/__init__.py", "")
    write("pkg/bills.py", "tools = Toolbox()" + tool("pay", 1))
    write("pkg/extra.py", "from .main import tools" + tool("extra", 1))
    write("pkg/main.py", main + "__import__('pkg.extra')")
    shop = follow("pkg.main:tools")
    write("pkg/bills.py", "tools = Toolbox()" + tool("pay", 2))
    reload(shop)
    assert (await says(shop, "b_pay"), await says(shop, "extra")) == (2, 1)
    write("pkg/extra.py", "from .main import tools" + tool("extra", 2))
    reload(shop)
    assert await says(shop, "extra") == 2
    (tmp_path / "pkg/extra.py").unlink()
    reload(shop)
    assert shop.toolbox.names() == ["b_pay"]
