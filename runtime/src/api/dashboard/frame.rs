//! What is around every page.

use axum::response::Html;
use maud::{DOCTYPE, html};

pub async fn show() -> Html<String> {
    let frame = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "iop" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/main.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the page" }
                header.top {
                    .bar {
                        a.brand href="/" {
                            img src="/assets/icon.svg" alt="" width="22" height="22"; span { "iop" }
                        }
                        nav aria-label="Main" {
                            a href="/" { "Inbox" }
                            a href="/history" { "History" }
                            a href="/fleet" { "Fleet" }
                            a.new href="/new" { "New" }
                        }
                    }
                    p #contact role="status" {}
                }
                main #main tabindex="-1" { noscript { "The dashboard needs JavaScript." } }
                footer { button.plain #sign-out type="button" hidden { "Sign out" } }
                p #problem role="alert" {}
                p #announcement .unseen role="status" {}
                template #signed-out {
                    .page data-title="Sign in" {
                        .empty {
                            h1 { "Sign in from a terminal" }
                            p { "Type " code { "iop open" } " on a machine that has iop, or " code { "iop open --qr" }
                                " for a phone. Its link signs this browser in." }
                        }
                    }
                }
                template #refused {
                    .page data-title="Not shown" {
                        .empty {
                            h1 { "This page cannot be shown" } p.reason {}
                            p { a href="/" { "Go to the inbox" } }
                        }
                    }
                }
            }
        }
    };
    Html(frame.into_string())
}
