from tests.support.app import add_scripted, tools

add_scripted(tools, "narrow", "guarded", concurrency=3)
add_scripted(tools, "narrow_read", "read", concurrency=1)
add_scripted(tools, "paced", "guarded", rate=20)
add_scripted(tools, "debit", "guarded", exclusive="value")
add_scripted(tools, "credit", "guarded", exclusive=lambda arguments: arguments["value"])
add_scripted(tools, "debit_stuck", "guarded", plain=True, timeout=0.3, exclusive="value")
