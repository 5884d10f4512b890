"""Finds the parts of a page as a user of a screen reader does: by role and name."""

from playwright.sync_api import Locator, Page, expect


def get_button(parent: Page | Locator, name: str) -> Locator:
    return parent.get_by_role("button", name=name, exact=True)


def get_region(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def expect_text(page: Page, text: str) -> None:
    expect(page.get_by_role("main")).to_contain_text(text)


def press_enter(control: Locator) -> None:
    expect(control).to_be_enabled()
    control.press("Enter")
