"""An analyst's run of 6 calls, with old results cleared, and then with old steps folded too."""

from context_api import call, inspect, text_sent, tool

REGIONS, PRODUCTS = ["north", "south", "east", "west"], ["kettle", "teapot", "mug", "tray", "jug"]


def lines(count, line):
    return "\n".join(line(n, REGIONS[n % 4], PRODUCTS[n % 5]) for n in range(count))


SAMPLE = lines(
    36,
    lambda n, region, product: (
        f"{7001 + n},2026-01-{n % 28 + 1:02},{region},{product},{n * 7 % 9 + 1},{n * 13 % 40 + 5}.50"
    ),
)
GAPS = lines(42, lambda n, region, product: f"order {7300 + n * 61}: {region} {product} has no discount code")
BY_PRODUCT = lines(
    24,
    lambda n, region, product: (
        f"{region} {product}: sold {900 + n * 37}, revenue {14000 + n * 811}.00, cart {21 + n % 6}.50"
    ),
)
OUTLIERS = lines(
    24, lambda n, region, product: f"order {9100 + n * 83}: {40 + n} x {product}, {region}, flagged as wholesale"
)
MESSAGES = [
    {"role": "system", "content": "You are a data analyst."},
    {"role": "user", "content": "Analyse the first quarter's sales. Give the final answer as a Markdown table."},
    *call(1, "analyse", {"step": "load sales"}, f"Loaded 48,213 rows\nid,date,region,product,units,price\n{SAMPLE}"),
    *call(2, "analyse", {"step": "find gaps"}, GAPS),
    *call(3, "analyse", {"step": "group by product"}, BY_PRODUCT),
    *call(4, "analyse", {"step": "find outliers"}, OUTLIERS),
    *call(5, "analyse", {"step": "sum by region"}, "north 412,300\nsouth 388,150\neast 401,920\nwest 365,480"),
    *call(6, "analyse", {"step": "compare with last year"}, "north +6%\nsouth +2%\neast +9%\nwest -3%"),
]  # fmt: skip

for team in ("clearing", "folding"):
    answer = inspect(team, MESSAGES, [tool("analyse", "Run one step of the analysis.", "step")])
    before, after = answer["tokens_received"], answer["tokens_sent"]
    kept = [fact for fact in ("48,213 rows", "as a Markdown table") if fact in text_sent(answer)]
    print(f"{team}: {before} to {after} tokens, {before / after:.1f} times fewer; kept: {', '.join(kept)}")
