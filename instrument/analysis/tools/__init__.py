"""The built-in map tools. Each module defines one `MapTool`, named `TOOL`."""
