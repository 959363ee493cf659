//! An agent's Markdown, as HTML that does nothing: its own tags are text, and it loads no image.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use crate::display::text::safe;

const SCHEMES: [&str; 3] = ["http://", "https://", "mailto:"];

pub fn render(text: &str) -> Markup {
    let text = safe(text);
    // For each link or image that is open: whether it has become a link.
    let mut links = Vec::new();
    let events = Parser::new_ext(&text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).map(
        |event| match event {
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
            }
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
            Event::Start(Tag::Link { link_type, dest_url, .. }) => {
                let is_link = link_type != LinkType::Email
                    && SCHEMES.iter().any(|scheme| dest_url.to_ascii_lowercase().starts_with(scheme));
                links.push(is_link);
                let opening =
                    html! { a href=(dest_url) title=(dest_url) target="_blank" rel="noopener noreferrer" {} };
                Event::Html(if is_link {
                    opening.into_string().replace("</a>", "").into()
                } else {
                    "".into()
                })
            }
            Event::End(TagEnd::Link) => {
                Event::Html(if links.pop() == Some(true) { "</a>" } else { "" }.into())
            }
            Event::Start(Tag::Image { .. }) => Event::Text("[image: ".into()),
            Event::End(TagEnd::Image) => Event::Text("]".into()),
            // The page has the higher levels.
            Event::Start(Tag::Heading { .. }) => Event::Start(Tag::Heading {
                level: HeadingLevel::H3,
                id: None,
                classes: Vec::new(),
                attrs: Vec::new(),
            }),
            Event::End(TagEnd::Heading(_)) => Event::End(TagEnd::Heading(HeadingLevel::H3)),
            // An alignment is an inline style, which the page's policy refuses.
            Event::Start(Tag::Table(columns)) => {
                Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
            }
            Event::SoftBreak => Event::HardBreak,
            event => event,
        },
    );
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events);
    html! { .prose { (PreEscaped(rendered)) } }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use regex::Regex;

    use super::*;

    #[test]
    fn markdown_is_rendered_and_a_link_stays_one() {
        let shown = render("# A\n**b** [c](https://example.com/?a=\"&b)").into_string();
        assert!(shown.contains("<h3>A</h3>") && shown.contains("<strong>b</strong>"), "{shown}");
        assert!(shown.contains(r#"<a href="https://example.com/?a=&quot;&amp;b" "#), "{shown}");
    }

    const PIECES: [&str; 20] = [
        "<script>",
        "<img src=x onerror=a>",
        "<a href=\"javascript:a\">",
        "[a]",
        "![a]",
        "(javascript:a)",
        "(JaVa&#83;cript:a)",
        "(data:text/html,a)",
        "(//b/)",
        "(https://b/\"><i>)",
        "<javascript:a>",
        "<a@b.c>",
        "[a]: vbscript:a",
        "\n",
        "\n\n",
        "```x\"y",
        "|a|\n|:-:|\n",
        "# ",
        "[",
        "]",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
        #[test]
        fn no_text_makes_a_tag_that_acts(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..8)) {
            static HARMLESS: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| Regex::new(concat!(
                r#"</?(p|h3|pre|code|a|br /|div|table|thead|tbody|tr|th|td)>|<div class="prose">|"#,
                r#"<a href="https://[^"<>]*" title="[^"<>]*" target="_blank" rel="noopener noreferrer">"#,
            )).unwrap());
            let shown = render(&pieces.concat()).into_string();
            prop_assert!(!HARMLESS.replace_all(&shown, "").contains('<'), "{}", shown);
        }
    }
}
