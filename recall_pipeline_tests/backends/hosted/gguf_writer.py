"""A Llama-style checkpoint with tied embeddings as a float32 GGUF file, so that llama.cpp serves the same weights."""

import json

import gguf
from safetensors.torch import load_file


def _add_tokenizer(writer, folder, config, add_bos):
    tokenizer, settings = (
        json.loads((folder / f"{n}.json").read_text("utf-8")) for n in ("tokenizer", "tokenizer_config")
    )
    numbers = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(0)  # <|endoftext|>, which opens a document. The config's BOS opens a turn.
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(add_bos)
    writer.add_chat_template(settings["chat_template"])


def write_gguf(folder, target, add_bos):
    config = json.loads((folder / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(target, "llama")
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])
    writer.add_rope_dimension_count(head_size)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    _add_tokenizer(writer, folder, config, add_bos)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        values = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:
            # Hugging Face rotates the two halves of a head, and llama.cpp adjacent pairs.
            values = values.reshape(-1, 2, head_size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
