<View className="lapdata">
  <Style>
    .lapdata { display: flex; gap: 12px; align-items: flex-start;
               --side: clamp(260px, 21vw, 380px) }
    .lapdata .lsf-labels { margin: 0 0 4px }
    .lapdata .konvajs-content canvas[style*="opacity"] { opacity: 0.35 !important }
    .lapdata .side { width: var(--side); flex: none; overflow-wrap: anywhere;
                     max-height: calc(100vh - 130px); overflow: hidden auto }
    .lapdata .side h4 { margin: 0 !important }
    .lapdata .lsf-choices { margin: 6px 0 }
    .lapdata .ant-form-item { margin: 0 }
    .lapdata .remarks .lsf-richtext__container { font-size: 15px; line-height: 1.35; min-height: 0 }
    .lapdata .remarks .lsf-richtext__line:not(:empty) { display: block; padding: 3px 6px;
                                                          color: #1b1b1b; background: #fff3c4 }
    .lapdata .remarks .lsf-richtext__line:empty { display: none }
    .lapdata .remarks br { display: none }
    .lapdata .tags .lsf-hint, .lsf-current-task__task-count { display: none }
    .lapdata .lsf-label:nth-child(n + 30):nth-last-child(n + 3) .lsf-label__hotkey { display: none }
    .lapdata figure { margin: 6px 0 }
    .lapdata figure img { width: 100% }
    .lapdata figcaption { font-size: 13px }
    .lapdata .version div { position: relative }
    .lapdata .version div div, .lapdata .version svg { position: absolute; inset: 0; width: 100%;
                                                       height: 100% }
    .lapdata .version img { height: 100%; object-fit: contain }
    .lapdata .version path { fill: currentColor; fill-opacity: 0.2; fill-rule: evenodd;
                             stroke: currentColor; stroke-width: 2; stroke-linecap: round;
                             vector-effect: non-scaling-stroke }
    .lapdata:has(.version:hover) { contain: layout }
    .lapdata .version:hover div div { position: fixed; width: calc(100% - var(--side) - 12px);
                                      z-index: 999; background: #000; pointer-events: none }
    .lapdata .version span { display: none; position: absolute; top: 0; left: 0; padding: 4px 10px;
                             font-size: 20px; color: #1b1b1b; background: #fff3c4 }
    .lapdata .version:hover span { display: block }
    .lapdata .guidelines h4 { font-size: 14px; font-weight: 400; line-height: 1.4;
                              white-space: pre-wrap }
    @media (max-height: 850px) {
      .lapdata .context .lsf-richtext__container { display: flex; flex-wrap: wrap; gap: 0 4px }
      .lapdata figure { width: calc(50% - 2px) }
    }
  </Style>
  <View style="flex: 1; min-width: 0">
    <Labels name="labels" toName="image" value="$classes" opacity="0.15" strokeWidth="2"/>
    <!-- The toolbar appears after the picture is fitted. With no room left, it would crop it. -->
    <Image name="image" value="$image" zoom="true" zoomControl="true" rotateControl="false"
           brightnessControl="true" contrastControl="true" defaultZoom="fit"
           maxWidth="calc(100% - 48px)" maxHeight="calc(100vh - 170px)"/>
    <Polygon name="poly" toName="image" strokeWidth="2" pointSize="small" opacity="0.15"/>
    <Brush name="brush" toName="image"/>
  </View>
  <View className="side">
    <Header value="$heading" size="5"/>
    <View className="remarks">
      <Text name="history" value="$history" selectionEnabled="false"/>
    </View>
    <Choices name="verdict" toName="image" value="$verdicts" choice="single-radio"
             showInline="true" required="true"
             requiredMessage="Choose an answer first. A is Done, or Approve."/>
    <View visibleWhen="choice-selected" whenTagName="verdict" whenChoiceValue="Reject">
      <TextArea name="comment" toName="image" rows="2" maxSubmissions="1" editable="true"
                showSubmitButton="false" required="true" placeholder="What must be corrected?"
                requiredMessage="Say what must be corrected."/>
    </View>
    <Choices name="finding" toName="image" value="$findings" choice="single" showInline="true"/>
    <View className="tags">
      <Choices name="tags" toName="image" value="$tags" choice="multiple" showInline="true"/>
    </View>
    <TextArea name="note" toName="image" rows="2" maxSubmissions="1" editable="true"
              showSubmitButton="false" placeholder="A question or a note (optional)"/>
    <View className="context">
      <HyperText name="context" value="$context" inline="true" selectionEnabled="false"/>
    </View>
    <Header value="Guidelines" size="5"/>
    <View className="guidelines"><Header value="GUIDELINES" size="5"/></View>
    <View style="display: none"><TextArea name="ticket" toName="image"/></View>
  </View>
</View>
