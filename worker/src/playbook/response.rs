//! Turns an HTTP response into its step's result or error.

use std::time::{Duration, SystemTime};

use reqwest::{
    Response,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, RETRY_AFTER},
};
use retake_playbook::{Http, Secrets, Value, Verdict};
use retake_proto::{Invalid, limits};

use super::exchange::unanswered;
use crate::Failure;

pub(super) const HTTP_ERROR: &str = "HttpError";
/// How much of a body an error's details hold. It fits their limit however it has to be escaped.
const BODY_START: usize = 1 << 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

pub(super) async fn read(
    mut response: Response,
    http: &Http,
    label: &str,
    secrets: &Secrets,
) -> Result<Value, Failure> {
    let (status, headers) = (response.status(), response.headers().clone());
    let verdict = http.statuses.verdict(status.as_u16());
    let mut bytes = Vec::new();
    while bytes.len() <= limits::PAYLOAD {
        match response.chunk().await {
            Ok(Some(chunk)) => bytes.extend(chunk),
            Err(error) if verdict == Verdict::Success => return Err(unanswered(label, error)),
            _ => break,
        }
    }
    let is_whole = bytes.len() <= limits::PAYLOAD;
    let text = decode(bytes, &headers).await?;
    let code = ("status", i64::from(status.as_u16()).into());

    let message = format!("{label} answered {status}");
    let failure = match (verdict, retry_after(&header(&headers, &RETRY_AFTER), SystemTime::now())) {
        (Verdict::Success, _) if is_whole => {
            let is_json = header(&headers, &CONTENT_TYPE).to_ascii_lowercase().contains("json");
            let parsed = (is_json && !text.is_empty()).then(|| Value::parse(&text).ok()).flatten();
            let headers = headers.keys().map(|name| (name.as_str(), header(&headers, name).into())).collect();
            return Ok(Value::from_iter([code, ("headers", headers), ("body", parsed.unwrap_or_else(|| text.into()))]));
        }
        (Verdict::Success, _) => {
            return Err(Failure::over_limit(Invalid::over_limit(
                label,
                "the response's body is over the limit of 1 MiB",
            )));
        }
        (Verdict::Business, _) => Failure::business(message),
        (Verdict::Transient, Some(wait)) => Failure::transient(message).retry_after(wait),
        (Verdict::Transient, None) => Failure::transient(message),
    };
    let mut start = secrets.mask(&text);
    limits::cut(&mut start, BODY_START);
    Err(failure.with_type(HTTP_ERROR).with_details(Value::from_iter([code, ("body", start.into())])))
}

/// By the charset that the headers give, or as UTF-8.
async fn decode(bytes: Vec<u8>, headers: &HeaderMap) -> reqwest::Result<String> {
    let mut response = http::Response::new(bytes);
    response.headers_mut().clone_from(headers);
    Response::from(response).text().await
}

/// The values of a repeated header are joined.
fn header(headers: &HeaderMap, name: &HeaderName) -> String {
    let values: Vec<_> = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    values.join(", ")
}

fn retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    let wait = match header.parse::<u128>() {
        Ok(seconds) => Duration::from_secs(seconds.try_into().unwrap_or(u64::MAX)),
        Err(_) => httpdate::parse_http_date(header).ok()?.duration_since(now).ok()?,
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let now = httpdate::parse_http_date("Fri, 01 Jan 2027 12:00:00 GMT").unwrap();
        for (header, seconds) in [
            ("120", Some(120)),
            ("Fri, 01 Jan 2027 12:00:30 GMT", Some(30)),
            ("99999999999999999999999", Some(3600)),
            ("Sat, 02 Jan 2027 12:00:00 GMT", Some(3600)),
            ("Fri, 01 Jan 2027 11:00:00 GMT", None),
            ("-5", None),
            ("", None),
        ] {
            assert_eq!(retry_after(header, now), seconds.map(Duration::from_secs), "{header}");
        }
    }
}
