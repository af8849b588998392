"""Read the links in a question, and let the model open pages and search the web.

links          which addresses a person typed, and which a page or a search gave
guard          which IP addresses may be connected to
download       one GET request, with the guard and the limits
pages          a download as text; `html_decoder` extracts an HTML page's main text
search         SearXNG and Brave
turn           one turn's prompt parts and tools
sources        the list of sources for an answer that cites none
"""
