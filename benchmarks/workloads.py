# ruff: noqa: E501
"""Compute workloads: what model-written code spends its time on."""

WORKLOADS = {
    "calls": "def f(n):\n    return n if n < 2 else f(n-1) + f(n-2)\nprint(f(25))",
    "arithmetic": "t = 0\nfor i in range(300000):\n    t = (t + i*i) % 1000003\nprint(t)",
    "records": "rows = [{'id': i, 'city': 'c' + str(i % 50), 'v': i * 7919 % 1000} for i in range(40000)]\n"
    "g = {}\nfor x in rows:\n    g.setdefault(x['city'], []).append(x['v'])\nprint(max(sum(v) for v in g.values()))",
    "json": "import json\nd = [{'id': i, 'name': 'n' + str(i), 'p': i / 7} for i in range(10000)]\nprint(len(json.loads(json.dumps(d))))",
    "regex": "import re\ns = ' '.join('user' + str(i) + '@ex.com word' for i in range(20000))\nprint(len(re.findall(r'\\w+@\\w+\\.com', s)))",
}

# The gap is for `await`, where an engine needs it.
TOOL_LOOP = "t = 0\nfor i in range(500):\n    t = %s add(a=t, b=i)\nprint(t)"

# These keep the tuning from fitting only the five above.
BROAD = {
    "objects": "class P:\n    def __init__(self, x, y): self.x, self.y = x, y\n    def norm(self): return (self.x ** 2 + self.y ** 2) ** 0.5\n"
    "print(sum(p.norm() for p in sorted((P(i % 97, i / 3) for i in range(40000)), key=lambda p: (p.x, -p.y))))",
    "text": "from collections import Counter\nlines = [f'{i},Item {i % 300}, {i / 7:.2f}' for i in range(30000)]\n"
    "print(Counter(w.strip().lower() for line in lines for w in line.split(',') if not w.isdigit()).most_common(1))",
    "search": "import heapq\ndef go(n):\n    seen, heap = set(), [(0, 0, 0)]\n    while heap:\n        d, x, y = heapq.heappop(heap)\n"
    "        if (x, y) not in seen:\n            seen.add((x, y))\n            for a, b in ((x + 1, y), (x, y + 1)):\n"
    "                if a < n and b < n: heapq.heappush(heap, (d + (a * b) % 7, a, b))\n    return len(seen)\nprint(go(150))",
}
