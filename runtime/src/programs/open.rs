//! `iop open`: a link that signs a browser in to the dashboard.

use std::process::Stdio;
use std::time::Duration;

use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use tokio::process::Command;
use tokio::time::timeout;

use super::commands::Commands;
use super::{Ending, Stop};
use crate::config::is_loopback;
use crate::display::text::line;
use crate::display::{Form, View};
use crate::http::BaseUrl;

/// An opener that has not failed by then is the browser itself, which stays.
const OPENER_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the link, and open no browser
    #[arg(long)]
    print: bool,
    /// Draw the link for a phone's camera
    #[arg(long)]
    qr: bool,
}

impl Commands<'_> {
    pub async fn open(&self, Arguments { print, qr }: Arguments) -> Ending {
        let (printer, mut view) = (&self.program.printer, View::new(&self.program.printer, Form::Progress));
        self.find_or_start_edge(&mut view).await?;
        view.clear();
        let code = self.client.new_code().await?.body;
        let site = match code.public_url {
            Some(url) => url,
            None => self.client.url().await?,
        };
        let link = format!("{site}/#code={}", code.code);
        if !print && !qr && has_opened(&link).await {
            printer.out(
                line(&format!("The dashboard is opening at {site}. If it does not, use `iop open --print`."))
                    + "\n",
            );
            return Ok(());
        }
        if qr {
            printer.out(drawn(&link)?);
        }
        printer.out(line(&link) + "\n");
        printer
            .err(format!("This link signs one browser in, within {} minutes.\n", code.expires_in_sec / 60));
        if qr && site.parse::<BaseUrl>().is_ok_and(|url| is_loopback(&url.address)) {
            self.program.warn(
                "a phone cannot reach that address; put iop behind Tailscale or a TLS proxy, and name it with \
                 `iop up --public-url URL` or `api.public_url`",
            );
        }
        Ok(())
    }
}

async fn has_opened(link: &str) -> bool {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let opener = std::env::var("BROWSER").ok().filter(|name| !name.is_empty()).unwrap_or(usual.to_owned());
    let mut command = Command::new(opener);
    command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    let Ok(mut child) = command.spawn() else { return false };
    timeout(OPENER_WAIT, child.wait())
        .await
        .map_or(true, |status| status.is_ok_and(|status| status.success()))
}

/// Black on white whatever the terminal's colours are, since some cameras read no other.
fn drawn(link: &str) -> Result<String, Stop> {
    let picture = QrCode::new(link).map_err(Stop::failed)?.render::<Dense1x2>().build();
    Ok(picture.lines().map(|row| format!("\x1b[30;107m{row}\x1b[0m\n")).collect())
}
