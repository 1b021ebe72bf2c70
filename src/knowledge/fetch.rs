//! Fetching a URL that a model may have chosen.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::text::{MIB, clip, quote};
use atlas_provider_sdk::describe_error;
use reqwest::header::{CONTENT_DISPOSITION, CONTENT_TYPE, LOCATION};
use url::{Host, Url};

use super::extract::{extract, extract_as_it_is};
use crate::blocking::blocking;
use crate::documents::Format;
use crate::error::{Error, Result};
use crate::webhook::{RETRY_WAITS, asked_wait};

const BYTES_MAX: usize = 32 * MIB;
const TIME_MAX: Duration = Duration::from_secs(60);
const REDIRECTS_MAX: usize = 5;
/// Networks, and the length of each one's prefix, that are not the public internet.
const NOT_PUBLIC: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

pub struct Fetched {
    pub format: Format,
    /// As the server stated it.
    pub encoding: Option<String>,
    pub bytes: Vec<u8>,
}

fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into());
    match address {
        IpAddr::V4(address) => NOT_PUBLIC
            .iter()
            .all(|(network, prefix)| (address.to_bits() ^ u32::from_be_bytes(*network)) >> (32 - prefix) != 0),
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                embedded(high, low)
            }
            [0x2001, 0..0x200 | 0xdb8, ..] => false,
            [first, ..] => (0x2000..0x3fff).contains(&first),
        },
    }
}

fn failed(reason: impl Into<String>) -> Error {
    Error::new(Code::FetchFailed, reason, "Check the address; or download it yourself, and give the file.")
}

/// The text at an address. A page with none is refused, since it was likely to be drawn by a script; data may be empty.
pub async fn fetch_text(address: &str, allowed: &[String]) -> Result<String> {
    let about = |mut error: Error| {
        error.0.error = format!("{}: {}", clip(address.trim(), 200), error.0.error);
        error
    };
    let Fetched { format, encoding, bytes } = fetch(address, allowed).await.map_err(about)?;
    let read = if format.is_text() && format != Format::Html { extract_as_it_is } else { extract };
    Ok(blocking(move || read(format, encoding, &bytes)).await.map_err(about)?.text)
}

/// `allowed` lists the hosts that need not be public.
pub async fn fetch(address: &str, allowed: &[String]) -> Result<Fetched> {
    let url = Url::parse(address.trim()).map_err(|error| {
        Error::new(
            Code::InvalidArgument,
            format!("{} is not a URL: {error}", quote(address)),
            "Start it with https://.",
        )
    })?;
    tokio::time::timeout(TIME_MAX, follow(url, allowed))
        .await
        .unwrap_or_else(|_| Err(failed(format!("it had not arrived after {} s", TIME_MAX.as_secs()))))
}

async fn follow(mut url: Url, allowed: &[String]) -> Result<Fetched> {
    let broken = |error: reqwest::Error| failed(describe_error(&error.without_url()));
    for _ in 0..=REDIRECTS_MAX {
        let addresses = checked_addresses(&url, allowed).await?;
        // The request goes to the addresses that were checked, whatever the name resolves to by then.
        let client = reqwest::Client::builder()
            .user_agent(concat!("atlas/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        let client = if addresses.iter().all(|address| is_public(address.ip())) { client } else { client.no_proxy() };
        let client = client.resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses).build().map_err(broken)?;
        let mut response = get_patiently(&client, &url).await.map_err(broken)?;
        let header =
            |name| response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        if let Some(location) = header(LOCATION).filter(|_| response.status().is_redirection()) {
            url = url.join(&location).map_err(|_| failed("it redirects to something that is not a URL"))?;
            continue;
        }
        if response.status() != reqwest::StatusCode::OK {
            return Err(failed(format!("the server answered {}", response.status())));
        }
        let name = header(CONTENT_DISPOSITION).and_then(|value| {
            Some(value.split_once("filename")?.1.split(';').next()?.trim_end_matches(['"', ' ']).to_owned())
        });
        let content_type = header(CONTENT_TYPE).unwrap_or_default().to_lowercase();
        let mut bytes = Vec::new();
        let mut is_too_large = response.content_length().is_some_and(|length| length > BYTES_MAX as u64);
        while !is_too_large && let Some(piece) = response.chunk().await.map_err(broken)? {
            bytes.extend_from_slice(&piece);
            is_too_large = bytes.len() > BYTES_MAX;
        }
        if is_too_large {
            return Err(Error::new(Code::TooLarge, "it is over 32 MiB", "Download it yourself, and add the file."));
        }
        let format = Format::of_media_type(content_type.split(';').next().unwrap_or_default().trim())
            .unwrap_or_else(|| Format::of_name(name.as_deref().unwrap_or(url.path())));
        let charset = content_type.split_once("charset=").and_then(|(_, label)| {
            encoding_rs::Encoding::for_label(label.split(';').next()?.trim_matches(['"', ' ']).as_bytes())
        });
        return Ok(Fetched { format, encoding: charset.map(|charset| charset.name().to_owned()), bytes });
    }
    Err(failed(format!("it redirects more than {REDIRECTS_MAX} times")))
}

/// Asks again if the server is busy, or the connection breaks.
async fn get_patiently(client: &reqwest::Client, url: &Url) -> reqwest::Result<reqwest::Response> {
    let mut waits = RETRY_WAITS.into_iter();
    loop {
        let result = client.get(url.clone()).send().await;
        let asked = match &result {
            Ok(response) if matches!(response.status().as_u16(), 429 | 502..=504) => Some(asked_wait(response)),
            Err(error) if !error.is_connect() => Some(Duration::ZERO),
            _ => None,
        };
        match asked.zip(waits.next()) {
            Some((asked, wait)) => tokio::time::sleep(wait.max(asked)).await,
            None => return result,
        }
    }
}

async fn checked_addresses(url: &Url, allowed: &[String]) -> Result<Vec<SocketAddr>> {
    let is_plain = matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none();
    let (host, port) = url.host().zip(url.port_or_known_default()).filter(|_| is_plain).ok_or_else(|| {
        Error::new(
            Code::InvalidArgument,
            "only an http or https URL with no password in it can be fetched",
            "For a file, give file_path.",
        )
    })?;
    let addresses: Vec<SocketAddr> = match host {
        Host::Domain(name) => tokio::net::lookup_host((name, port))
            .await
            .map_err(|error| failed(format!("{name} was not found: {error}")))?
            .collect(),
        Host::Ipv4(address) => vec![(address, port).into()],
        Host::Ipv6(address) => vec![(address, port).into()],
    };
    let names = ["*".to_owned(), host.to_string(), format!("{host}:{port}")];
    let is_allowed = allowed.iter().any(|entry| names.iter().any(|name| entry.trim().eq_ignore_ascii_case(name)));
    if is_allowed || addresses.iter().all(|address| is_public(address.ip())) {
        return Ok(addresses);
    }
    let next = format!(
        "The owner can add \"{host}:{port}\" to allowed_private_hosts in settings.json. It is their decision: ask them."
    );
    Err(Error::new(Code::NotAllowed, format!("{host} is on a private network, or is this machine"), next))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_public_internet_is_public_however_an_address_is_spelled() {
        let is_public = |host: &str| match Url::parse(&format!("http://{host}/")).unwrap().host().unwrap() {
            Host::Ipv4(address) => super::is_public(address.into()),
            Host::Ipv6(address) => super::is_public(address.into()),
            Host::Domain(name) => panic!("{name} is no address"),
        };
        let private = "0.0.0.0 127.0.0.1 127.1 2130706433 0x7f.0.0.1 017700000001 10.255.0.1 172.31.255.255 192.168.1.1 169.254.1.1 100.127.0.1 224.0.0.1 255.255.255.255 \
            [::] [::1] [::127.0.0.1] [::ffff:10.0.0.1] [64:ff9b::7f00:1] [2002:c0a8:101::] [2001::1] [fe80::1] [fd00::1] [ff02::1]";
        assert_eq!(private.split_whitespace().find(|host| is_public(host)), None);
        let public =
            "1.1.1.1 172.32.0.1 100.128.0.1 192.169.0.1 223.255.255.255 [2606:4700::1] [::ffff:8.8.8.8] [2001:4860::1]";
        assert_eq!(public.split_whitespace().find(|host| !is_public(host)), None);
    }
}
