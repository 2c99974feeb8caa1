from toolfleet import Toolbox
from toolfleet.tools.sandbox import python_sandbox

tools = Toolbox()
tools.include(python_sandbox(seconds=3))
