//! Who may call what. One gate stands before every gRPC method and HTTP route.

mod browser;
mod tokens;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
pub use tokens::Tokens;
use tonic::{Code, Status};

use crate::rules::Operator;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Read,
    Submit,
    Work,
    Admin,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub name: Operator,
    scope: Scope,
}

impl Caller {
    /// Whoever reaches a loopback port that has no tokens.
    const LOCAL: Self = Self { name: None, scope: Scope::Admin };

    /// Who sent a request that has passed the gate.
    pub fn of<T>(request: tonic::Request<T>) -> (Self, T) {
        let (_, mut extensions, message) = request.into_parts();
        (extensions.remove().unwrap_or(Self { name: None, scope: Scope::Read }), message)
    }

    pub fn is_admin(&self) -> bool {
        self.scope == Scope::Admin
    }
}

/// The scopes besides `admin` that may use a path, or `None` if it needs no token. What is not
/// listed is for `admin` alone, so a new route starts out closed.
fn scopes_for(path: &str) -> Option<&'static [Scope]> {
    use Scope::{Read, Submit, Work};
    Some(match path.strip_prefix("/retake.v1.").unwrap_or(path) {
        "/healthz" | "/readyz" | "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch" => return None,
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        | "JobService/GetJob" => &[Read, Submit, Work],
        "JobService/WatchJob" | "JobService/GetJobLog" => &[Read, Submit],
        "JobService/SubmitJob" | "JobService/SubmitJobs" | "JobService/CancelJob" => &[Submit],
        "JobService/ListJobs"
        | "QueueService/GetQueue"
        | "PlaybookService/GetPlaybook"
        | "PlaybookService/ListPlaybooks" => &[Read],
        "JobService/ListFailures" => &[Read],
        "/metrics" => &[Read],
        "ScheduleService/GetSchedule" | "ScheduleService/ListSchedules" => &[Read],
        "WorkerService/Work" => &[Work],
        _ => &[],
    })
}

pub async fn gate(State(tokens): State<Arc<Tokens>>, mut request: Request, next: Next) -> Response {
    match admit(&tokens, &request) {
        Ok(caller) => {
            caller.into_iter().for_each(|caller| _ = request.extensions_mut().insert(caller));
            next.run(request).await
        }
        Err(refusal) if is_grpc(&request) => refusal.into_http(),
        Err(refusal) if refusal.code() == Code::Unauthenticated => {
            let challenge = [(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))];
            (StatusCode::UNAUTHORIZED, challenge, refusal.message().to_owned()).into_response()
        }
        Err(refusal) => (StatusCode::FORBIDDEN, refusal.message().to_owned()).into_response(),
    }
}

fn admit(tokens: &Tokens, request: &Request) -> Result<Option<Caller>, Status> {
    let Some(scopes) = scopes_for(request.uri().path()) else { return Ok(None) };
    browser::check(request, tokens.is_empty()).map_err(Status::permission_denied)?;
    if tokens.is_empty() {
        return Ok(Some(Caller::LOCAL));
    }
    let secret = bearer(request).ok_or_else(|| Status::unauthenticated("this orchestrator needs a bearer token"))?;
    let caller = tokens.find(secret).ok_or_else(|| Status::unauthenticated("the bearer token is not known"))?;
    if caller.is_admin() || scopes.contains(&caller.scope) {
        return Ok(Some(caller.clone()));
    }
    let needed: Vec<_> =
        scopes.iter().chain([&Scope::Admin]).map(|scope| format!("{scope:?}").to_lowercase()).collect();
    Err(Status::permission_denied(format!("this needs a token with the scope {}", needed.join(" or "))))
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, secret) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

pub fn is_grpc(request: &Request) -> bool {
    request.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
