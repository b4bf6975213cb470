//! What `http` and `command` ask of the worker.

use std::sync::Arc;

use retake_playbook::{Body, Effect, Fault, Http, Secrets, Value, Verdict};

use crate::world::World;

const SECRET: &str = "s3cr/et \"+key";

fn request(fields: &str, input: &str) -> Box<Http> {
    let mut world = World::default();
    world.run(&format!("[http: {{ {fields} }}]"), input).output();
    let Some(Effect::Http(http)) = world.effects.pop() else { panic!("no request") };
    http
}

fn with_secret() -> World {
    let mut world = World::default();
    world.secrets = Arc::new(Secrets::new([("TOKEN".into(), SECRET.into())]));
    world
}

#[test]
fn values_in_a_url_are_percent_encoded_unless_one_is_the_whole_url() {
    let url = request("url: 'https://a.example/${{ input }}?q=${{ input }}'", r#""../é?a=1&b#@""#).url;
    assert_eq!(url, "https://a.example/..%2F%C3%A9%3Fa%3D1%26b%23%40?q=..%2F%C3%A9%3Fa%3D1%26b%23%40");
    assert_eq!(request("url: '${{ input }}'", r#""https://a.example/b?c=d""#).url, "https://a.example/b?c=d");
    for (url, input, problem) in [
        ("https://a.example/b/${{ input }}/c", r#""..""#, "cannot be a segment"),
        ("${{ input }}/c", r#""https://a.example""#, "use one expression"),
        ("${{ input }}", r#""file:///a""#, "starts with http://"),
    ] {
        let ended = World::default().run(&format!("[http: {{ url: '{url}' }}]"), input);
        assert!(ended.error().message.contains(problem), "{:?}", ended.error());
    }
}

#[test]
fn a_string_body_goes_as_it_is_and_any_other_as_json() {
    let text = request("url: http://a.example, body: '${{ input }}'", r#""{ \"a\" : 1 }""#);
    assert!(text.method == "POST" && matches!(text.body, Some(Body::Text(body)) if body == r#"{ "a" : 1 }"#));
    let json = request("url: http://a.example, method: put, body: { z: 1, a: '${{ input }}' }", "[]");
    assert!(json.method == "PUT" && matches!(json.body, Some(Body::Json(body)) if body == r#"{"z":1,"a":[]}"#));
}

#[test]
fn statuses_are_judged_by_default_then_by_class_then_by_code() {
    use Verdict::{Business, Success, Transient};
    let plain = request("url: http://a.example", "").statuses;
    assert_eq!([200, 304].map(|status| plain.verdict(status)), [Success; 2]);
    assert_eq!([408, 425, 429, 500, 599].map(|status| plain.verdict(status)), [Transient; 5]);
    assert_eq!([400, 404, 410, 499].map(|status| plain.verdict(status)), [Business; 4]);
    let listed =
        request("url: http://a.example, accept: [4xx], retry_on: [409, 202], fail_on: [410, 5xx]", "").statuses;
    assert_eq!(
        [404, 429, 409, 202, 410, 503].map(|status| listed.verdict(status)),
        [Success, Success, Transient, Transient, Business, Business]
    );
}

#[test]
fn a_secret_reaches_the_command_and_is_masked_however_it_comes_back() {
    let steps = "[{ command: { argv: [p, '${{ secrets.TOKEN }}', 'x ${{ secrets[input] }}'] }, output: out }, return: '${{ out }}']";
    let echoes = [SECRET, "s3cr%2Fet%20%22%2Bkey", "s3cr%2Fet+%22%2Bkey", r#"s3cr\/et \"+key"#, "dTpzM2NyL2V0ICIra2V5"];
    let mut world = with_secret();
    world.response = Some(Ok(Value::from_iter([(SECRET, echoes.into_iter().map(Value::from).collect())])));
    assert_eq!(world.run(steps, r#""TOKEN""#).output(), r#"{"***":["***","***","***","***","dTpz***"]}"#);
    assert!(
        matches!(&world.effects[0], Effect::Command(command) if command.argv == ["p", SECRET, &format!("x {SECRET}")])
    );

    world.response = Some(Err(Fault { details: SECRET.into(), ..Fault::new("Exception", format!("bad {SECRET}")) }));
    let ended = world.run(steps, r#""TOKEN""#);
    assert_eq!((ended.error().message.as_str(), ended.error().details.as_str()), ("bad ***", r#""***""#));
}

#[test]
fn a_secret_is_masked_in_an_expressions_error_and_where_text_was_cut() {
    let mut world = with_secret();
    let ended = world.run("[command: { argv: ['${{ input[secrets.TOKEN] }}'] }]", "{}");
    assert!(ended.error().message.ends_with("no such key '***'"), "{:?}", ended.error());
    assert_eq!(world.secrets.mask_tail(&format!("{} and {SECRET}", &SECRET[3..])), "*** and ***");
}
