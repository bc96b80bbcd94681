printWidth: 100
# htm drops whitespace that holds a newline, so rewrapping a template can join words.
embeddedLanguageFormatting: "off"
