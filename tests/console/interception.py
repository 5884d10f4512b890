"""Changes the responses of a node, for conditions that are too costly or too imprecise to cause."""

from collections.abc import Callable

from playwright.sync_api import Page, Route


def rewrite_overviews(page: Page, rewrite: Callable[[dict], None]) -> None:
    def handle_route(route: Route) -> None:
        overview = route.fetch().json()
        rewrite(overview)
        route.fulfill(json=overview)

    page.route("**/api/overview", handle_route)
