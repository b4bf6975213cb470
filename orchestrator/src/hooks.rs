//! `POST /hooks/<name>` starts the stored playbook of that name, with the request's body as its input.

use std::collections::BTreeMap;

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use retake_proto::{
    Invalid, Job, JobSpec, JobState, SubmitJobRequest, job_service_server::JobService, job_spec::Body, json, limits,
};
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::api::{Api, http};

/// What is left of a job's key after `hook:<name>:`.
const LONGEST_IDEMPOTENCY_KEY: usize = limits::KEY - limits::NAME - "hook::".len();

struct Refusal(StatusCode, String);

pub fn routes(api: Api) -> Router {
    Router::new().route("/hooks/{name}", post(deliver)).with_state(api)
}

async fn deliver(State(api): State<Api>, Path(name): Path<String>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let body = http::read_body(body, limits::PAYLOAD).await?;
    limits::check_name("the hook's name", &name)?;
    let wait = wait(head.uri.query().unwrap_or_default())?;
    let job = JobSpec {
        input: input(&head.headers, &body)?,
        key: key(&head.headers, &name)?,
        labels: [("hook".to_owned(), name.clone())].into(),
        body: Some(Body::PlaybookName(name)),
        ..JobSpec::default()
    };
    drop(body);
    let call =
        tonic::Request::from_parts(Default::default(), head.extensions, SubmitJobRequest { job: Some(job), wait });
    let submitted = api.submit_job(call).await.map_err(|refusal| match refusal.code() {
        Code::AlreadyExists => Status::already_exists("Idempotency-Key: was used before, with another body"),
        _ => refusal,
    })?;
    let job = submitted.into_inner().job.unwrap_or_default();
    Ok(if wait { result(job) } else { answer(StatusCode::ACCEPTED, json!({ "id": job.id }).to_string()) })
}

fn wait(query: &str) -> Result<bool, Invalid> {
    match form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "wait").as_ref().map(|(_, it)| &**it) {
        None | Some("false" | "0") => Ok(false),
        Some("true" | "1" | "") => Ok(true),
        Some(_) => Err(Invalid::new("wait", "must be true or false")),
    }
}

fn key(headers: &HeaderMap, name: &str) -> Result<String, Invalid> {
    const FIELD: &str = "Idempotency-Key";
    let Some(key) = headers.get(FIELD) else { return Ok(String::new()) };
    let key =
        key.to_str().ok().filter(|key| !key.is_empty()).ok_or_else(|| Invalid::new(FIELD, "must be ASCII text"))?;
    limits::check_size(FIELD, key.len(), LONGEST_IDEMPOTENCY_KEY)?;
    Ok(format!("hook:{name}:{key}"))
}

fn input(headers: &HeaderMap, body: &[u8]) -> Result<String, Refusal> {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    let kind = kind.unwrap_or_default().trim().to_ascii_lowercase();
    let is_form = kind == "application/x-www-form-urlencoded";
    if !(is_form || kind.ends_with("json") || matches!(&*kind, "" | "text/plain")) {
        let problem = format!("Content-Type: {kind} is neither JSON nor application/x-www-form-urlencoded");
        return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem));
    }
    let text = str::from_utf8(body).map_err(|_| Invalid::new("body", "is not UTF-8 text"))?;
    let text = text.trim_start_matches('\u{feff}');
    // `curl -d` calls whatever it sends a form, and a real form escapes its brackets.
    let input = match text.trim() {
        "" => String::new(),
        fields if is_form && !fields.starts_with(['{', '[']) => form(fields)?,
        _ => text.to_owned(),
    };
    json::check("body", &input)?;
    Ok(input)
}

/// An object of strings, with a list for a name that is repeated.
fn form(text: &str) -> Result<String, Invalid> {
    // The form's parser would put U+FFFD in place of what it cannot read.
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded.map_err(|_| Invalid::new("body", "the form's fields are not UTF-8 text"))?;
    let mut fields = BTreeMap::<_, Vec<Value>>::new();
    form_urlencoded::parse(text.as_bytes())
        .for_each(|(name, value)| fields.entry(name).or_default().push(value.into()));
    let value = |mut values: Vec<Value>| if values.len() == 1 { values.remove(0) } else { values.into() };
    Ok(fields.into_iter().map(|(name, values)| (name, value(values))).collect::<Value>().to_string())
}

fn result(job: Job) -> Response {
    let state = job.state();
    if state == JobState::Succeeded {
        // Spliced in, so that it comes back byte for byte.
        let (id, output) = (json!(job.id), json::or_null(&job.output));
        return answer(StatusCode::OK, format!(r#"{{"id":{id},"state":"{state}","output":{output}}}"#));
    }
    let error = job.error.filter(|_| state == JobState::Failed);
    let is_business = error.as_ref().is_some_and(|error| error.business);
    let error =
        error.map(|error| json!({ "type": error.r#type, "message": error.message, "business": error.business }));
    let code = if is_business { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::INTERNAL_SERVER_ERROR };
    answer(code, json!({ "id": job.id, "state": state.name(), "message": job.message, "error": error }).to_string())
}

fn answer(code: StatusCode, json: String) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (code, headers, json + "\n").into_response()
}

impl<E: Into<Status>> From<E> for Refusal {
    fn from(refusal: E) -> Self {
        let refusal = refusal.into();
        Self(http::status_code(&refusal), refusal.message().to_owned())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        answer(self.0, json!({ "message": self.1 }).to_string())
    }
}
