//! The registry is global, so each test registers values of its own.

use catchment_secrets::{
    Scope, Secret, exempt_variables, is_credential_name, mask, register_computed_topic, register_variable,
};

#[test]
fn a_secret_is_masked_in_each_encoding() {
    let secrets = [Secret::new("a/b \"c\"+é\n", "${X}").unwrap()];
    for encoded in [
        r#"a/b "c"+é"#,
        r#"a/b \"c\"+é"#,
        r#"a\/b \"c\"+é"#,
        r#"a~1b "c"+é"#,
        "a%2Fb%20%22c%22%2B%C3%A9",
        "a%2Fb+%22c%22%2B%C3%A9",
    ] {
        assert_eq!(mask(&format!("x{encoded}y"), Scope::Credentials, &secrets), "x${X}y");
    }
}

#[test]
fn overlapping_secrets_leave_no_part_of_either() {
    let secrets = [("abcdefgh", "<1>"), ("efghijkl", "<2>"), ("bcdefg", "<3>")];
    let secrets = secrets.map(|(value, placeholder)| Secret::new(value, placeholder).unwrap());
    assert_eq!(mask("abcdefghijkl bcdefg", Scope::Credentials, &secrets), "<1><2> <3>");
}

#[test]
fn a_short_value_matches_only_as_a_word_and_masking_is_idempotent() {
    register_variable("prod", "prod");
    let masked = mask("the producer in prod", Scope::Variables, &[]);
    assert_eq!(masked, "the producer in ${prod}");
    assert_eq!(mask(&masked, Scope::Variables, &[]), masked);
    assert!(Secret::new("abc", "").is_none() && Secret::new("false", "").is_none());
}

#[test]
fn each_scope_includes_the_previous_one() {
    exempt_variables(["ZONE".to_owned()]);
    [("API_TOKEN", "t-1234"), ("REGION", "r-1234"), ("ZONE", "z-1234")]
        .into_iter()
        .for_each(|it| register_variable(it.0, it.1));
    register_computed_topic("shop.ada", "shop.*");
    let text = "t-1234 r-1234 z-1234 shop.ada2 shop.ada.";
    assert_eq!(mask(text, Scope::Credentials, &[]), "${API_TOKEN} r-1234 z-1234 shop.ada2 shop.ada.");
    assert_eq!(mask(text, Scope::Variables, &[]), "${API_TOKEN} ${REGION} z-1234 shop.ada2 shop.ada.");
    assert_eq!(mask(text, Scope::All, &[]), "${API_TOKEN} ${REGION} z-1234 shop.ada2 shop.*.");
}

#[test]
fn credentials_are_recognized_by_name() {
    for name in [
        "Authorization",
        "X-Api-Key",
        "apiKey",
        "X-Auth",
        "access_token",
        "DB_PASS",
        "sasl.jaas.config",
        "ID_TOKEN",
        "VAULT_SECRET_ID",
    ] {
        assert!(is_credential_name(name), "{name}");
    }
    for name in [
        "Idempotency-Key",
        "kafka_key",
        "Author",
        "traceparent",
        "keyword",
        "security.protocol",
        "KEY_PREFIX",
        "SIGNING_KEY_ID",
        "AUTH_ISSUER",
        "TOKEN_URL",
    ] {
        assert!(!is_credential_name(name), "{name}");
    }
}

#[test]
fn a_number_is_masked_only_under_the_name_of_a_credential() {
    register_variable("LIMIT", "1000");
    register_variable("CARD_PIN", "8642");
    assert_eq!(mask("1000 8642", Scope::All, &[]), "1000 ${CARD_PIN}");
}
