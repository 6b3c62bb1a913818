"""SmolLM2's chat template, extended with tools, in the template language of each server.

The model was not trained to call tools, so wherever one is offered it is first shown what to do.
"""

_EXAMPLE = (
    "<|im_start|>user\nDouble 21.<|im_end|>\n<|im_start|>assistant\n"
    '<tool_call>{"name": "double", "arguments": {"n": 21}}</tool_call><|im_end|>\n'
    "<|im_start|>tool\n42<|im_end|>\n<|im_start|>assistant\nDone.<|im_end|>\n"
)

FOR_OLLAMA = (
    "{{ range .Tools }}Tool: {{ .Function.Name }}\n{{ end }}"
    "{{ if .Tools }}" + _EXAMPLE * 3 + "{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    "{{ if .ToolCalls }}{{ range .ToolCalls }}"
    '<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}'
    "</tool_call>{{ end }}{{ end }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
FOR_LLAMA_CPP = (
    "{% for tool in tools or [] %}Tool: {{ tool.function.name }}\n{% endfor %}"
    "{% if tools %}" + _EXAMPLE * 3 + "{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}"
    '<tool_call>{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>\n'
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
