"""An HTML parser for tests, which asserts the invariants of every notebook output."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

_TAGS = {"b", "code", "del", "details", "div", "ins", "p", "pre", "span", "style", "summary"}
_TABLE_TAGS = {"table", "tbody", "td", "th", "thead", "tr"}


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        fragments = (child if isinstance(child, str) else child.text for child in self.children)
        return "" if self.tag == "style" else "".join(fragments)

    def find_all(self, name):
        """Return the descendants that have `name` as their tag or as a class."""
        matches = []
        for child in self.children:
            if isinstance(child, Element):
                matches += [child] * (name in (child.tag, *child.attributes.get("class", "").split())) + child.find_all(
                    name
                )
        return matches

    def collect_texts(self, name):
        return [element.text.rstrip("\n") for element in self.find_all(name)]


class _ElementParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open_elements = [Element("page", {})]

    def handle_starttag(self, tag, attributes):
        assert tag in _TAGS | _TABLE_TAGS
        assert dict(attributes).keys() <= {"class", "open", "style"}
        self.open_elements[-1].children.append(Element(tag, dict(attributes)))
        self.open_elements.append(self.open_elements[-1].children[-1])

    def handle_endtag(self, tag):
        assert self.open_elements.pop().tag == tag

    def handle_data(self, data):
        assert data.replace("\n", "").isprintable()
        self.open_elements[-1].children.append(data)


def parse_html(html):
    """Parse `html`. Fail on an unclosed tag, a tag outside the allowlist, or a control character."""
    parser = _ElementParser()
    parser.feed(html)
    parser.close()
    [page] = parser.open_elements
    return page


def render_and_parse(value):
    return parse_html(value._repr_html_())
