//! Middleware that keeps a browser from being turned against the cluster.

use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::problem::Problem;

/// The content security policy: only the master's own files run or load, no string can become markup, and no other
/// page can frame the dashboard.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Adds the security headers to every response.
pub(super) async fn confine_browsers(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Refuses cross-site changes. The API has no cookie to forge them with, but a proxy may add the token to every
/// request.
pub(super) async fn refuse_other_sites(request: Request, next: Next) -> Result<Response, Problem> {
    if !request.method().is_safe() && is_from_another_site(request.headers()) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "a page of another site cannot change the cluster"));
    }
    Ok(next.run(request).await)
}

fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        // A proxy may have changed the host, so the browser's own word goes first.
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(HOST.as_str()))
        }
        (None, None) => false,
    }
}
